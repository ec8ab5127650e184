//! From the text of `.cedar` files to validated rules.

use std::sync::LazyLock;

use cedar_policy::{
    ActionConstraint, Effect, EntityUid, PolicyId, PolicySet, ResourceConstraint, Schema,
    ValidationMode, Validator,
};
use jiff::Timestamp;
use palisade_model::{Access, Layer, Mode, Rule, limits, without_bom};
use serde::{Deserialize, Serialize};

use crate::literal::Literal;
use crate::{Problem, nesting};

pub const SCHEMA: &str = include_str!("../../../policies/palisade.cedarschema");

static VALIDATOR: LazyLock<Result<Validator, Problem>> = LazyLock::new(|| {
    let (schema, _) =
        Schema::from_cedarschema_str(SCHEMA).map_err(|it| Problem::new("schema", it))?;
    Ok(Validator::new(schema))
});

/// The text of one file, the same however an editor saved it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.into(), text: without_bom(text).replace("\r\n", "\n") }
    }
}

pub(crate) struct CedarRule {
    pub(crate) about: Rule,
    pub(crate) forbids: bool,
    pub(crate) mode: Mode,
    /// The built-in forbids that do not count where this permit holds.
    pub(crate) lifts: Vec<String>,
    pub(crate) accesses: Vec<Access>,
    /// The only program that its scope admits.
    pub(crate) program: Option<String>,
    /// The programs that it singles out for a grant.
    pub(crate) grantees: Vec<String>,
    /// The only project for which it says that it is meant.
    pub(crate) meant_for: Option<String>,
    /// A folder that counts as part of the project wherever this permit holds for it.
    pub(crate) adds: Option<String>,
    pub(crate) expires: Option<Timestamp>,
    /// Of its text.
    pub(crate) digest: String,
    pub(crate) literals: Vec<Literal>,
    pub(crate) domains: Vec<String>,
    /// Every number in its text. One that is no port only costs a question.
    pub(crate) numbers: Vec<u16>,
    /// This rule alone, so that the authorizer can be asked about any few.
    pub(crate) cedar: PolicySet,
}

pub(crate) fn load(sources: &[Source], layer: Layer) -> Result<Vec<CedarRule>, Problem> {
    let mut rules = Vec::new();
    for source in sources {
        load_file(source, layer, &mut rules)?;
    }
    Ok(rules)
}

fn load_file(source: &Source, layer: Layer, rules: &mut Vec<CedarRule>) -> Result<(), Problem> {
    let Source { name, text } = source;
    let count =
        nesting::check(text).map_err(|(offset, why)| Problem::at(name, text, offset, why))?;
    if rules.len() + count > limits::RULES {
        return Err(Problem::new(
            name,
            format!("there are more rules than the limit of {}", limits::RULES),
        ));
    }
    let set: PolicySet = text
        .parse()
        .map_err(|errors: cedar_policy::ParseErrors| Problem::from_cedar(name, text, &errors))?;
    if set.templates().next().is_some() {
        return Err(Problem::new(name, "templates (`?principal`, `?resource`) are not supported"));
    }
    // A test validates the built-in rules, which spares each start of the daemon the schema.
    if !matches!(layer, Layer::Guard | Layer::Builtin) {
        validate(source, &set)?;
    }

    let (mut offset, mut line) = (0, 1);
    for policy in (0..).map_while(|index| set.policy(&PolicyId::new(format!("policy{index}")))) {
        let written = policy.to_string();
        let skipped = text[offset..].find(&written).unwrap_or(0);
        line += text[offset..offset + skipped].matches('\n').count();
        offset += skipped;
        let rule = describe(policy, &written, layer, name, line);
        rules.push(rule.map_err(|why| Problem { line: Some(line), ..Problem::new(name, why) })?);
        // Past its first byte, so that a twin further down gets its own line.
        offset += usize::from(text[offset..].starts_with(|c: char| c.is_ascii_graphic()));
    }
    Ok(())
}

pub(crate) fn validate(Source { name, text }: &Source, set: &PolicySet) -> Result<(), Problem> {
    let result = VALIDATOR.as_ref().map_err(Problem::clone)?.validate(set, ValidationMode::Strict);
    let problems = result.validation_errors().map(|error| {
        let mut problem = Problem::from_cedar(name, text, error);
        // Cedar's own numbering of rules means nothing to the reader.
        problem.message =
            problem.message.replace(&format!("for policy `{}`, ", error.policy_id()), "");
        problem
    });
    let first = problems.take(64).min_by_key(|it| (it.line, !it.message.contains("unrecognized")));
    first.map_or(Ok(()), Err)
}

fn describe(
    policy: &cedar_policy::Policy,
    written: &str,
    layer: Layer,
    file: &str,
    line: usize,
) -> Result<CedarRule, String> {
    let forbids = policy.effect() == Effect::Forbid;
    let mode = match policy.annotation("mode") {
        None | Some("enforce") => Mode::Enforce,
        Some("monitor") if forbids => Mode::Monitor,
        Some("monitor") => return Err("only a forbid can be in monitor mode".into()),
        Some(other) => return Err(format!("@mode is \"enforce\" or \"monitor\", not {other:?}")),
    };
    let short_name = file.rsplit('/').next().unwrap_or(file);
    let id = policy.annotation("id").filter(|it| !it.is_empty());
    let lifts = policy
        .annotation("lifts")
        .filter(|_| matches!(layer, Layer::Fleet | Layer::User) && !forbids);
    let literals = policy.entity_literals();
    let accesses = accesses(&policy.action_constraint());
    let is_grant = !forbids && !accesses.contains(&Access::Run);
    let programs = literals.iter().filter(|it| is_grant && it.type_name().basename() == "Program");
    let expires = policy.annotation("expires").map(str::parse).transpose();
    Ok(CedarRule {
        grantees: programs.map(|it| it.id().unescaped().into()).collect(),
        meant_for: policy.annotation("project").map(String::from),
        adds: policy
            .annotation("adds")
            .filter(|_| layer == Layer::User && !forbids)
            .map(String::from),
        expires: expires
            .map_err(|_| "write @expires as a time, such as \"2030-01-31T17:00:00Z\"")?,
        digest: palisade_seal::digest(written),
        about: Rule {
            id: id.map_or_else(|| format!("{short_name}:{line}"), String::from),
            reason: policy.annotation("reason").unwrap_or_default().into(),
            layer,
            source: format!("{file}:{line}"),
            fixed: false,
        },
        forbids,
        mode,
        lifts: lifts.unwrap_or_default().split_whitespace().map(String::from).collect(),
        accesses,
        program: match policy.resource_constraint() {
            ResourceConstraint::Eq(uid) if uid.type_name().basename() == "Program" => {
                Some(uid.id().unescaped().into())
            }
            _ => None,
        },
        literals: literals
            .iter()
            .filter_map(|it| Literal::of(it).transpose())
            .collect::<Result<_, _>>()?,
        domains: literals
            .iter()
            .filter(|it| it.type_name().basename() == "Domain")
            .map(|it| it.id().unescaped().into())
            .collect(),
        numbers: written
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|it| it.parse().ok())
            .collect(),
        cedar: PolicySet::from_policies([policy.clone()]).map_err(|error| error.to_string())?,
    })
}

fn accesses(constraint: &ActionConstraint) -> Vec<Access> {
    let names = |uid: &EntityUid, access: &Access| uid.id().unescaped() == access.name();
    let admits = |access: &Access| match constraint {
        ActionConstraint::Any => true,
        ActionConstraint::Eq(uid) => names(uid, access),
        ActionConstraint::In(uids) => uids.iter().any(|uid| names(uid, access)),
    };
    Access::ALL.into_iter().filter(admits).collect()
}
