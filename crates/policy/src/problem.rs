use std::fmt;

use palisade_model::Printable;

/// Why a policy or configuration file does not load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

impl Problem {
    pub fn new(file: &str, message: impl fmt::Display) -> Self {
        Self { file: file.into(), line: None, message: message.to_string() }
    }

    /// A problem at byte `offset` of `text`.
    pub fn at(file: &str, text: &str, offset: usize, message: impl fmt::Display) -> Self {
        let line = 1 + text.bytes().take(offset).filter(|it| *it == b'\n').count();
        Self { line: Some(line), ..Self::new(file, message) }
    }

    pub(crate) fn from_cedar(file: &str, text: &str, error: &dyn miette::Diagnostic) -> Self {
        let label = error.labels().and_then(|mut labels| labels.next());
        let extras = [
            label.as_ref().and_then(|it| it.label().map(String::from)),
            error.help().map(|it| it.to_string()),
        ];
        let message =
            extras.into_iter().flatten().fold(error.to_string(), |all, it| format!("{all}; {it}"));
        match label {
            Some(label) => Self::at(file, text, label.offset(), message),
            None => Self::new(file, message),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Printable(&self.file))?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}", Printable(&palisade_model::excerpt(&self.message, 600)))
    }
}

impl std::error::Error for Problem {}

/// `; did you mean ...?`, if one of `known` is near `given`.
pub fn suggestion<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored = known
        .into_iter()
        .map(|it| (strsim::jaro_winkler(&given.to_lowercase(), &it.to_lowercase()), it));
    let nearest = scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, it)| format!("; did you mean `{it}`?")).unwrap_or_default()
}
