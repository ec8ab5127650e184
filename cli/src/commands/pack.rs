//! `pack`: making, signing and showing packs.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use palisade_agentd::store;
use palisade_model::Printable;
use palisade_pack::{
    MANIFEST_FILE, Manifest, Order, Pack, Refusal, STARTER_MANIFEST, STARTER_RULES,
};
use palisade_policy::{Builtin, FleetLayer, Source};
use palisade_seal::envelope::{EnvelopeError, Sealed, Signed};
use palisade_seal::{Signer, Token, Verifier};
use palisade_workbench::NAMED_PACKS;
use serde_json::{Value, json};

use super::orders;
use super::policy::layers::{Layers, nowhere};
use super::policy::trial;
use crate::arguments::{self, Build, FromPack, Signing};
use crate::failure::{Done, Exit, Failure, SUCCESS};
use crate::output::Output;

pub(super) fn pack(command: &arguments::Pack, output: Output) -> Done {
    use arguments::Pack::*;
    match command {
        Keygen { file } => keygen(file, "palisade-pack", output),
        Init { folder, from } => init(folder, from, output),
        Build(arguments) => build(arguments, output),
        Sign { file, key, output: to } => sign(file, key, to.as_ref().unwrap_or(file), output),
        Inspect { file, key } => inspect(file, key, output),
        Exception(arguments) => orders::exception(arguments, output),
        Stop { whom, duration, signing } => orders::stop(whom, *duration, signing, output),
        Resume { whom, signing } => orders::resume(whom, signing, output),
        Move { device, group, signing } => orders::move_device(device, group, signing, output),
    }
}

fn exists(path: &Path) -> Failure {
    Failure::new(
        Exit::Unsafe,
        format_args!("{} exists already, and is left as it is", path.display()),
    )
}

pub(super) fn keygen(file: &Path, kind: &str, output: Output) -> Done {
    if file.symlink_metadata().is_ok() {
        let known = palisade_seal::load(file).ok().flatten();
        return Err(Failure {
            hint: known.map(|it| format!("its verifier key is {}", it.verifier())),
            ..exists(file)
        });
    }
    let name = format!("{kind}/{}", palisade_seal::random_name()?);
    let path = std::path::absolute(file).map_err(|why| Failure::in_file(file, why))?;
    let key = palisade_seal::load_or_create_named(&path, &name)
        .map_err(Failure::invalid)?
        .verifier()
        .to_string();
    output.result(&json!({ "key": key, "file": file.to_string_lossy() }), &key)?;
    SUCCESS
}

fn init(folder: &Path, from: &FromPack, output: Output) -> Done {
    let (manifest, rules) = (folder.join(MANIFEST_FILE), folder.join("rules.cedar"));
    if manifest.symlink_metadata().is_ok() {
        return Err(exists(&manifest));
    }
    let named = NAMED_PACKS.iter().find(|it| it.name == from.pack && !it.rules.is_empty());
    let starters = [
        Some((rules, named.map_or(STARTER_RULES, |it| it.rules))),
        named.map(|it| (folder.join("tests.toml"), it.tests)),
    ];
    let mut written = vec![(manifest, STARTER_MANIFEST)];
    written.extend(starters.into_iter().flatten().filter(|(it, _)| it.symlink_metadata().is_err()));
    for (file, text) in &written {
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(file, text))
            .map_err(|why| Failure::in_file(file, why))?;
    }
    let names = Vec::from_iter(written.iter().map(|(file, _)| file.to_string_lossy()));
    let text = format!(
        "Wrote {}. Add *.cedar files there, then run `palisade pack build`.",
        names.join(" and ")
    );
    output.result(&json!({ "written": names }), Printable(&text))?;
    SUCCESS
}

/// Rules in a subfolder would otherwise be left out in silence.
fn stray_rules(folder: &Path) -> Option<PathBuf> {
    let entries =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let mut below = entries(folder)
        .filter(|it| it.file_name().is_some_and(|it| !it.as_encoded_bytes().starts_with(b".")));
    below.find_map(|it| entries(&it).find(|it| it.extension().is_some_and(|it| it == "cedar")))
}

/// `adjust` applies the flags that override pack.toml.
pub(super) fn read_folder(
    folder: &Path,
    version: u64,
    adjust: impl FnOnce(&mut Manifest),
) -> Result<(Pack, FleetLayer), Failure> {
    let files =
        palisade_agentd::read_folder(folder, Some(MANIFEST_FILE)).map_err(Failure::invalid)?;
    let source = files.config.ok_or_else(|| {
        Failure::in_file(folder, "there is no pack.toml here")
            .hint("`palisade pack init` writes one")
    })?;
    if let Some(file) = stray_rules(folder) {
        return Err(Failure::in_file(
            &file,
            "a pack's rules lie beside pack.toml, and not in a subfolder",
        ));
    }
    let mut manifest: Manifest = source.toml().map_err(Failure::invalid)?;
    adjust(&mut manifest);
    let bare = |it: &Source| Source::new(it.name.rsplit('/').next().unwrap_or_default(), &it.text);
    let rules = files.policies.iter().map(bare).collect();
    let pack =
        manifest.pack(&source.name, version, rules, Timestamp::now()).map_err(Failure::invalid)?;
    let layer = FleetLayer::load(
        folder.to_string_lossy().trim_end_matches('/'),
        &pack.terms,
        &pack.files,
        &[],
    )
    .map_err(Failure::invalid)?;
    if let Some(why) = layer.unknown_disabled() {
        return Err(Failure::in_file(source.name.as_ref(), why));
    }
    Ok((pack, layer))
}

fn build(Build { folder, version, group, expires, signing }: &Build, output: Output) -> Done {
    let (pack, layer) = read_folder(folder, *version, |manifest| {
        manifest.expires = expires.clone().or(manifest.expires.take());
        if !group.is_empty() {
            manifest.groups = group.clone();
        }
    })?;
    let (warnings, rules) = (warnings(&pack, &layer), layer.summaries().len());
    let mut replay = Layers { fleet: Some(layer.into()), ..Layers::default() }.enforced(None)?;
    let tried =
        trial::try_all(&trial::read_all(&trial::test_files(folder))?, &mut replay, &nowhere())?;
    if tried.iter().any(|it| !it.ok) {
        let failures: String =
            trial::failures(&tried).map(|it| format!("\n  {}", Printable(&it))).collect();
        return Err(Failure::new(
            Exit::Regression,
            format_args!("the pack fails its tests, and is not built:{failures}"),
        ));
    }
    let signed = write(Signed::unsigned(pack)?, signing)?;
    output.warnings(&warnings);
    let text = format!(
        "Wrote {} to {}; rules: {rules}; tests passed: {}.",
        signed.contents.title(),
        signing.output.display(),
        tried.len()
    );
    let mut value = describe_pack(&signed).0;
    (value["file"], value["warnings"]) = (json!(signing.output.to_string_lossy()), json!(warnings));
    output.result(&value, Printable(&text))?;
    SUCCESS
}

fn warnings(pack: &Pack, layer: &FleetLayer) -> Vec<String> {
    let all = [
        (
            !pack.terms.user_permits && !layer.permits_an_outside_host(),
            "this pack ignores users' permits and allows no registry or other outside host, so installing packages and `git fetch` will fail; add a `connect` permit for each that you use",
        ),
        (
            pack.terms.builtin == Builtin::Replace && !layer.permits_running(),
            "this pack replaces the built-in rules and has no permit to `run`, so it denies every command",
        ),
    ];
    all.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.into()).collect()
}

pub(super) fn spare_key(output: &Path) -> Result<(), Failure> {
    match output.is_file() && palisade_seal::load(output).is_ok_and(|it| it.is_some()) {
        true => Err(Failure::new(
            Exit::Unsafe,
            format_args!("{} is a private key, and is left as it is", output.display()),
        )),
        false => Ok(()),
    }
}

pub(super) fn load_key(file: &Path) -> Result<Signer, Failure> {
    let key = palisade_seal::load(file)
        .map_err(|why| Failure::invalid(why).hint("--key takes the private key's file"))?;
    key.ok_or_else(|| {
        Failure::in_file(file, "there is no such key file")
            .hint("`palisade pack keygen FILE` makes one")
    })
}

pub(super) fn write<T: Sealed>(
    mut signed: Signed<T>,
    Signing { key, output }: &Signing,
) -> Result<Signed<T>, Failure> {
    for file in key {
        signed.sign(&load_key(file)?);
    }
    spare_key(output)?;
    let is_new = !output.exists();
    store::replace(&std::path::absolute(output)?, (signed.text()? + "\n").as_bytes())
        .map_err(Failure::invalid)?;
    if is_new {
        // It holds no secret, and in /etc/palisade every user must be able to read it.
        fs::set_permissions(output, std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    }
    Ok(signed)
}

enum Document {
    Pack(Signed<Pack>),
    Order(Order, Signed<Token>),
}

fn read(file: &Path) -> Result<Document, Failure> {
    let text = palisade_pack::read_signed(file).map_err(|why| Failure::in_file(file, why))?;
    let read = match Pack::parse(&text) {
        Err(Refusal::Envelope(EnvelopeError::Type)) => {
            Order::parse(&text).map(|(order, signed)| Document::Order(order, signed))
        }
        pack => pack.map(Document::Pack),
    };
    read.map_err(|why| Failure {
        exit: if why.is_unverified() { Exit::Unverified } else { Exit::Invalid },
        ..Failure::in_file(file, why)
    })
}

/// The keys that signed it. Every one that it names must have, and each of `wanted`.
fn signers<T: Sealed>(
    file: &Path,
    signed: &Signed<T>,
    wanted: &[Verifier],
) -> Result<Vec<String>, Failure> {
    let unverified =
        |why: String| Failure { exit: Exit::Unverified, ..Failure::in_file(file, why) };
    let named = signed.named_signers();
    if let Some(key) = named.iter().find(|it| !signed.is_signed_by(it)) {
        return Err(unverified(format!("it was changed after {key} signed it")));
    } else if let Some(key) = wanted.iter().find(|it| !signed.is_signed_by(it)) {
        return Err(unverified(format!("it is not signed by {key}")));
    } else if named.is_empty() {
        return Err(unverified("it is not signed".into()));
    }
    Ok(named.iter().map(Verifier::to_string).collect())
}

fn sign(file: &Path, key: &Path, to: &Path, output: Output) -> Done {
    let signing = Signing { key: vec![key.into()], output: to.into() };
    match read(file)? {
        Document::Pack(signed) => {
            signers(file, &signed, &[]).and_then(|_| write(signed, &signing)).map(drop)?
        }
        Document::Order(_, signed) => {
            signers(file, &signed, &[]).and_then(|_| write(signed, &signing)).map(drop)?
        }
    }
    inspect(to, &[], output)
}

fn describe_pack(signed: &Signed<Pack>) -> (Value, Vec<String>) {
    let (pack, terms) = (&signed.contents, &signed.contents.terms);
    let or =
        |list: Vec<&str>, empty: &str| if list.is_empty() { empty.into() } else { list.join(", ") };
    let names =
        |list: &'_ [String], empty: &str| or(list.iter().map(String::as_str).collect(), empty);
    let expiry = match (pack.expires, pack.expired(Timestamp::now())) {
        (_, Some(at)) => format!("expired at {at:.0}"),
        (Some(at), _) => format!("expires at {at:.0}"),
        _ => "does not expire".into(),
    };
    let mut lines = vec![
        format!("{}, built at {:.0}, {expiry}", pack.title(), pack.issued),
        format!("groups: {}", names(&pack.groups, "every device")),
        format!("mode: {}", terms.mode),
        format!(
            "built-in rules: {}",
            if terms.builtin == Builtin::Replace {
                "replaced".into()
            } else {
                format!("extended; disabled: {}", names(&terms.disable, "none"))
            }
        ),
        format!("users' permits: {}", if terms.user_permits { "count" } else { "ignored" }),
        format!("unconfined commands: {}", if terms.unconfined { "by approval" } else { "never" }),
        format!(
            "required protections: {}",
            or(terms.require.iter().map(|it| it.describe().0).collect(), "none")
        ),
        format!("files: {}", or(pack.files.iter().map(|it| it.name.as_str()).collect(), "none")),
    ];
    lines.extend(
        terms
            .privacy
            .map(|it| format!("privacy: {}", if it.is_full() { "full" } else { "hash_only" })),
    );
    lines.extend(
        pack.signers.as_ref().map(|it| {
            format!("pack keys from here on: {} of {}", it.threshold, it.keys.join(", "))
        }),
    );
    let mut value = json!(pack);
    (value["kind"], value["digest"]) = ("pack".into(), signed.digest().into());
    (value, lines)
}

fn inspect(file: &Path, keys: &[String], output: Output) -> Done {
    let wanted: Result<Vec<Verifier>, _> = keys.iter().map(|it| it.parse()).collect();
    let wanted = wanted.map_err(|why| Failure::invalid(format!("--key: {why}")))?;
    let ((mut value, mut lines), signed_by) = match read(file)? {
        Document::Pack(signed) => (describe_pack(&signed), signers(file, &signed, &wanted)?),
        Document::Order(order, signed) => {
            (orders::describe(&order), signers(file, &signed, &wanted)?)
        }
    };
    lines.extend(signed_by.iter().map(|it| format!("signed by: {it}")));
    (value["ok"], value["signed_by"]) = (true.into(), json!(signed_by));
    output.lines(&value, lines)?;
    SUCCESS
}
