//! A walk over JSON that builds nothing, and refuses what two parsers could read differently.

use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// Shows `visit` each string, with the nearest key above it. A key is itself shown under `""`.
pub fn walk(json: &str, visit: &mut dyn FnMut(&str, &str)) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(json);
    Walker { key: "", visit }.deserialize(&mut parser)?;
    parser.end()
}

struct Walker<'a> {
    key: &'a str,
    visit: &'a mut dyn FnMut(&str, &str),
}

impl<'de> DeserializeSeed<'de> for Walker<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walker<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        (self.visit)(self.key, text);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Walker { key: self.key, visit: self.visit })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = fields.next_key::<String>()? {
            (self.visit)("", &key);
            fields.next_value_seed(Walker { key: &key, visit: self.visit })?;
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format!(
                    "duplicate key `{}`",
                    palisade_model::excerpt(&key, 40)
                )));
            }
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }
}
