//! The alerts, and the log of what admins did.

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Response;
use palisade_pages::{Block, Inline, Page, Tone};
use serde::Deserialize;

use super::parts::{self, link, moment, table_or, text};
use super::show;
use crate::access::{Action, Actor};
use crate::alerts::Alert;
use crate::routes::Shared;

const PAGE: i64 = 100;

#[derive(Deserialize)]
pub(super) struct Before {
    before: Option<i64>,
}

pub(super) fn alert_table(alerts: &[Alert]) -> Block {
    let row = |it: &Alert| {
        let tone = if it.acknowledged_by.is_some() { Tone::Plain } else { Tone::Bad };
        let detail = format!(
            "{}{}",
            it.detail,
            if it.has_evidence { " (an export holds the evidence)" } else { "" }
        );
        vec![
            moment(it.time),
            parts::device(&it.device, &it.label),
            vec![Inline::Badge(tone, it.kind.clone())],
            text(detail),
            text(it.acknowledged_by.clone().unwrap_or_default()),
        ]
    };
    table_or(
        vec!["Time (UTC)", "Device", "Alert", "Detail", "Acknowledged by"],
        alerts.iter().map(row).collect(),
        "None.",
    )
}

pub(super) fn action_table(actions: &[Action]) -> Block {
    let row = |it: &Action| {
        vec![
            moment(it.time),
            text(&it.actor),
            text(&it.action),
            text(&it.subject),
            parts::code(&it.detail),
        ]
    };
    table_or(
        vec!["Time (UTC)", "Who", "Action", "Subject", "Detail"],
        actions.iter().map(row).collect(),
        "Nothing.",
    )
}

/// `ids` are those of the rows in `table`.
fn paged(title: &str, path: &str, table: Block, ids: Vec<i64>) -> Page {
    let older = ids
        .last()
        .filter(|_| ids.len() as i64 == PAGE)
        .map(|it| Block::Paragraph(link(format!("{path}?before={it}"), "Older")));
    Page { title: title.into(), blocks: [table].into_iter().chain(older).collect() }
}

pub(super) async fn alerts(
    State(app): Shared,
    Extension(actor): Extension<Actor>,
    Query(Before { before }): Query<Before>,
) -> Response {
    show("/alerts", &actor, async {
        let alerts = app.alerts("", before, PAGE).await?;
        Ok(paged(
            "Alerts",
            "/alerts",
            alert_table(&alerts),
            alerts.iter().map(|it| it.id).collect(),
        ))
    })
    .await
}

pub(super) async fn log(
    State(app): Shared,
    Extension(actor): Extension<Actor>,
    Query(Before { before }): Query<Before>,
) -> Response {
    show("/log", &actor, async {
        let actions = app.actions("", before, PAGE).await?;
        Ok(paged(
            "What admins did",
            "/log",
            action_table(&actions),
            actions.iter().map(|it| it.id).collect(),
        ))
    })
    .await
}
