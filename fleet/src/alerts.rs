//! Alerts, and the webhook that each fires.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::{query, query_as, query_scalar};

use crate::app::App;
use crate::database::{column, now, time};
use crate::error::{Error, Result, log};

const WEBHOOK_PATIENCE: Duration = Duration::from_secs(10);
/// An alert that no webhook has taken by then is left in the list alone.
const DELIVER_FOR_SECONDS: i64 = 3 * 86_400;
const LONGEST_BACK_OFF_SECONDS: i64 = 600;

#[derive(Serialize)]
pub(crate) struct Alert {
    pub(crate) id: i64,
    pub(crate) device: String,
    /// `USER@HOSTNAME`.
    pub(crate) label: String,
    pub(crate) kind: String,
    pub(crate) detail: String,
    pub(crate) time: Option<Timestamp>,
    pub(crate) acknowledged_by: Option<String>,
    pub(crate) has_evidence: bool,
}

impl App {
    /// Newest first. An empty `device` stands for all.
    pub(crate) async fn alerts(
        &self,
        device: &str,
        before: Option<i64>,
        most: i64,
    ) -> Result<Vec<Alert>> {
        let sql = "SELECT id, device, label, kind, detail, raised, acknowledged_by, CAST(CASE evidence WHEN '' THEN 0 ELSE 1 END AS BIGINT) \
                   FROM alerts WHERE $1 IN ('', device) AND id < $2 ORDER BY id DESC LIMIT $3";
        type Row = (i64, String, String, String, String, i64, String, i64);
        let rows: Vec<Row> = query_as(sql)
            .bind(column(device, 40))
            .bind(before.unwrap_or(i64::MAX))
            .bind(most)
            .fetch_all(self.pool())
            .await?;
        let alert = |(id, device, label, kind, detail, raised, by, evidence): Row| Alert {
            id,
            device,
            label,
            kind,
            detail,
            time: time(raised),
            acknowledged_by: Some(by).filter(|it| !it.is_empty()),
            has_evidence: evidence == 1,
        };
        Ok(rows.into_iter().map(alert).collect())
    }

    pub(crate) async fn evidence(&self, alert: i64) -> Result<Value> {
        let found: Option<String> =
            query_scalar("SELECT evidence FROM alerts WHERE id = $1 AND evidence <> ''")
                .bind(alert)
                .fetch_optional(self.pool())
                .await?;
        Ok(serde_json::from_str(
            &found.ok_or_else(|| Error::missing(format_args!("evidence for alert {alert}")))?,
        )?)
    }

    /// At least once each, and oldest first.
    pub(crate) async fn deliver_alerts(&self) -> Result<()> {
        let Some(webhook) = &self.settings.webhook else { return Ok(()) };
        let sql = "SELECT id, attempts FROM alerts WHERE deliver_at BETWEEN 1 AND $1 AND raised > $2 ORDER BY id LIMIT 100";
        let due: Vec<(i64, i64)> = query_as(sql)
            .bind(now())
            .bind(now() - DELIVER_FOR_SECONDS)
            .fetch_all(self.pool())
            .await?;
        for (id, attempts) in due {
            let schedule = |at: i64, seen: i64| {
                query("UPDATE alerts SET deliver_at = $1, attempts = $2 WHERE id = $3 AND attempts = $4").bind(at).bind(attempts + 1).bind(id).bind(seen)
            };
            // One server wins it, and another takes over only if that one dies.
            if schedule(now() + 2 * WEBHOOK_PATIENCE.as_secs() as i64, attempts)
                .execute(self.pool())
                .await?
                .rows_affected()
                == 0
            {
                continue;
            }
            let Some(alert) = self.alerts("", Some(id + 1), 1).await?.pop() else { continue };
            let mut body = json!(alert);
            // Chat tools show `text` as markup, so it holds nothing that a device wrote.
            (body["version"], body["text"]) = (
                1.into(),
                format!("Palisade: device {} has an alert: {}", alert.device, alert.kind).into(),
            );
            let webhook = webhook.clone();
            let send = move || {
                webhook.send(
                    "POST",
                    "",
                    &[("content-type", "application/json")],
                    body.to_string().as_bytes(),
                    WEBHOOK_PATIENCE,
                )
            };
            let failure = match tokio::task::spawn_blocking(send).await? {
                Ok((200..300, _)) => None,
                Ok((status, _)) => Some(format!("it answered {status}")),
                Err(why) => Some(why.to_string()),
            };
            let again = failure
                .as_ref()
                .map_or(0, |_| now() + (1 << attempts.min(16)).min(LONGEST_BACK_OFF_SECONDS));
            schedule(again, attempts + 1).execute(self.pool()).await?;
            if let Some(why) = failure {
                self.counters.webhook_failures.add(1);
                log(&format!("the webhook for alert {id} failed: {why}"));
                break;
            }
        }
        Ok(())
    }
}
