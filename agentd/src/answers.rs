//! The user's answers to calls that asked: in a host's prompt, on a terminal, or by `approve`.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use palisade_model::wire::{Origin, Reply};
use palisade_model::{Access, Action, Answer, Approval, Effect, Entry, Finding, JobChange};
use palisade_policy::{Grant, Policy};

use crate::approvals::{self, Waiting};
use crate::calls::Open;
use crate::daemon::Daemon;
use crate::{control, grants};

impl Daemon {
    pub(crate) fn approve(
        &self,
        id: u64,
        unconfined: bool,
        lasts: Duration,
        tokens: &[String],
    ) -> Result<Reply, String> {
        let forbids = |it: Arc<Policy>| !it.lets_run_unconfined();
        if unconfined && self.with_policies(|it| it.policy(&None)).is_ok_and(forbids) {
            return Ok(Reply::Rejected("the fleet's pack lets no command run unconfined".into()));
        }
        let waiting = approvals::waiting(&self.folders).into_iter().find(|it| it.id == id);
        if unconfined && waiting.as_ref().is_some_and(|it| !it.approvers.is_empty()) {
            return Ok(Reply::Rejected("a second person approves a call as it is confined".into()));
        }
        let approvers = match waiting
            .map(|it| it.check_others(&self.folders, &self.recorder.tip().keys, tokens))
            .transpose()
        {
            Ok(keys) => keys.unwrap_or_default(),
            Err(why) => return Ok(Reply::Rejected(why)),
        };
        let gone = || format!("call {id} no longer waits for approval");
        let call =
            approvals::take(&self.folders, id).filter(|_| !control::is_stopped(&self.folders));
        let call = call.filter(|it| it.approvers.len() == approvers.len()).ok_or_else(gone)?;
        let expires = Timestamp::now()
            .checked_add(lasts.min(approvals::LONGEST))
            .map_err(|it| it.to_string())?;
        self.recorder.record(Entry::Approval(Approval {
            decision: id,
            session: call.session.clone(),
            answer: Answer::Approved,
            by: "approve".into(),
            approvers,
            unconfined,
            expires: Some(format!("{expires:.3}")),
        }))?;
        let granted =
            approvals::grant(&self.folders, &self.recorder.signer(), &call, unconfined, expires);
        if granted.is_ok() && call.subject.host == JobChange::HOST {
            self.wake_jobs(Some(call.session));
        }
        granted.map(|()| Reply::Done).map_err(|error| error.to_string())
    }

    /// Records what the user said in a prompt, if `open` asked and has had no answer.
    pub(crate) fn note_answer(&self, decision: u64, open: &Open, answer: Answer) {
        if open.asked {
            self.recorder.note(Entry::Approval(Approval {
                decision,
                session: open.session.clone(),
                answer,
                by: if open.subject.host == "cli" { "terminal" } else { "host" }.into(),
                unconfined: false,
                approvers: Vec::new(),
                expires: None,
            }));
        }
    }

    /// A fetch that ran was approved, if it had to be: its domain need not ask again.
    pub(crate) fn remember_domain(&self, open: &Open) {
        let (Action::Fetch { url }, Some(project)) = (&open.subject.call, &open.subject.project)
        else {
            return;
        };
        let Some((host, port)) = url::Url::parse(url).ok().and_then(|it| {
            Some((
                it.host_str()?.trim_matches(['[', ']', '.']).to_string(),
                it.port_or_known_default()?,
            ))
        }) else {
            return;
        };
        let who = self.principal(&open.subject.host, &open.subject.project, None);
        let Ok(policy) = self.with_policies(|it| it.policy(&open.subject.project)) else { return };
        let asks = policy.fetch(&who, &host, port).enforced;
        let is_only_new = asks.effect == Effect::Ask
            && asks.rules.iter().all(|it| it.id == palisade_model::rule_id::ASK_NEW_DOMAIN);
        let grant = Grant::new(
            Access::Connect,
            &palisade_model::endpoint(&host, port),
            Some(project.clone()),
        );
        if let Some(mut grant) = grant.ok().filter(|_| is_only_new) {
            grant.fetch_only = true;
            grants::edit(&self.folders, |file| file.add(&grant)).unwrap_or_else(crate::log);
        }
    }

    /// A command that needs privileges can only run outside the sandbox, if the user says so.
    pub(crate) fn offer_unconfined(&self, origin: &Origin, finding: &Finding) {
        let Some(subject) = self.calls.lock().subject(origin.decision) else { return };
        let Ok(policy) = self.with_policies(|it| it.policy(&origin.project)) else { return };
        if !policy.lets_run_unconfined() {
            return;
        }
        let waiting = Waiting {
            id: origin.decision,
            session: origin.session.clone(),
            subject,
            policy: policy.digest.clone(),
            rules: finding.rules.clone(),
            needs_unconfined: true,
            approvers: Vec::new(),
        };
        approvals::put_on_hold(&self.folders, &waiting).unwrap_or_else(crate::log);
    }
}
