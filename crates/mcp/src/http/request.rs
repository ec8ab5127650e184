//! What an HTTP request asks of its upstream. The body decides, and not what the headers call it.

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Multipart, Request};
use axum::http::request::Parts;
use axum::http::{Method, header};
use palisade_arguments::strict;
use palisade_model::excerpt;
use serde_json::value::RawValue;

use crate::frame::{self, Fields};

const MOST_MODELS: usize = 100;

pub(super) struct Wanted {
    pub(super) is_mcp: bool,
    pub(super) models: Vec<String>,
}

/// Where APIs that take no `model` name one.
fn in_path(path: &str) -> Option<String> {
    let named = path
        .split('/')
        .skip_while(|it| !["deployments", "models", "model", "engines"].contains(it))
        .filter(|it| !it.is_empty())
        .nth(1)?;
    Some(named.rsplit_once(':').map_or(named, |(model, _)| model).into())
}

fn model(fields: &Fields<'_>) -> Result<Option<String>, String> {
    fields.contains_key("model").then(|| frame::text(fields, "model")).transpose()
}

fn in_json(json: &str) -> Result<Wanted, String> {
    if json.starts_with('[') {
        return Ok(Wanted { is_mcp: true, models: Vec::new() });
    }
    let Ok(top) = serde_json::from_str::<Fields<'_>>(json) else {
        return Err(strict::walk(json, &mut |_, _| {})
            .err()
            .map_or(String::new(), |why| format!("it is not JSON: {why}")));
    };
    let has = |name: &str| top.keys().any(|it| it.to_uppercase().to_lowercase() == name);
    let is_mcp = has("jsonrpc") || has("method") && !has("model");
    if is_mcp && !has("model") && !has("requests") {
        return Ok(Wanted { is_mcp, models: Vec::new() });
    }
    strict::walk(json, &mut |_, _| {}).map_err(|why| why.to_string())?;
    let top = frame::fields(json, &["model", "requests"])?;
    let mut models = Vec::from_iter(model(&top)?);
    let batch: Vec<&RawValue> =
        top.get("requests").and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
    for request in batch {
        let parameters =
            frame::fields(request.get(), &["params"])?.get("params").map_or("{}", |it| it.get());
        models.extend(model(&frame::fields(parameters, &["model"])?)?);
    }
    Ok(Wanted { is_mcp: is_mcp || has("method") && has("params"), models })
}

async fn in_parts(head: &Parts, body: Bytes) -> Result<Vec<String>, String> {
    let mut parts =
        Multipart::from_request(Request::from_parts(head.clone(), Body::from(body)), &())
            .await
            .map_err(|why| why.body_text())?;
    let mut models = Vec::new();
    while let Some(part) = parts.next_field().await.map_err(|why| why.body_text())? {
        if part.name().is_some_and(|it| it.eq_ignore_ascii_case("model")) {
            models.push(part.text().await.map_err(|why| why.body_text())?);
        }
    }
    Ok(models)
}

/// `path` is the one that the upstream will get.
pub(super) async fn wanted(head: &Parts, path: &str, body: &Bytes) -> Result<Wanted, String> {
    let is_form = head
        .headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
    let plain = |models| Wanted { is_mcp: false, models };
    let mut wanted = match body.trim_ascii_start().first() {
        _ if head.headers.get_all(header::CONTENT_ENCODING).iter().any(|it| it != "identity") => {
            return Err("its body is compressed".into());
        }
        None => plain(Vec::new()),
        Some(b'{' | b'[') => {
            in_json(str::from_utf8(body.trim_ascii()).map_err(|_| "it is not UTF-8")?)?
        }
        Some(b'-') => plain(in_parts(head, body.clone()).await?),
        _ if is_form && body.iter().all(u8::is_ascii_graphic) => plain(
            url::form_urlencoded::parse(body)
                .filter(|(it, _)| it.eq_ignore_ascii_case("model"))
                .map(|(_, it)| it.into())
                .collect(),
        ),
        _ => return Err("its body is neither JSON nor a form".into()),
    };
    if head.method == Method::POST {
        wanted
            .models
            .extend(in_path(&percent_encoding::percent_decode_str(path).decode_utf8_lossy()));
        wanted.models.extend((wanted.models.is_empty() && !wanted.is_mcp).then(|| "?".into()));
    }
    wanted.models = Vec::from_iter(std::collections::BTreeSet::from_iter(
        wanted.models.iter().map(|it| excerpt(it.trim(), 256)),
    ));
    (wanted.models.len() <= MOST_MODELS)
        .then_some(wanted)
        .ok_or(format!("it names more than {MOST_MODELS} models"))
}
