//! What goes into a ticket.

use std::path::PathBuf;

use palisade_model::{Entry, Mode, Outcome, Report};
use palisade_policy::Principal;
use palisade_profile::{Found, Ticket};
use palisade_sandbox::Stillness;

use crate::calls::Open;
use crate::daemon::Daemon;
use crate::policies::InForce;
use crate::sessions::Session;

impl Daemon {
    pub(crate) fn ticket(
        &self,
        decision: u64,
        who: &Principal,
        session: &Session,
        in_force: &InForce,
        only_searches: bool,
    ) -> Ticket {
        let InForce { policy, project, .. } = in_force;
        // A secret on the move could slip past the index.
        let stillness = Stillness::keep(&self.folders.state);
        let secrets = stillness.is_none() || !who.program.is_empty();
        let mut found = Found {
            secrets,
            linked: Vec::new(),
            hidden: (only_searches && !secrets).then(Vec::new),
        };
        for root in project.roots() {
            // A program's own Profile would push the project's index out.
            let more = self.indexes.lock().found(root.as_ref(), &in_force.ordinary);
            found.secrets |= more.secrets;
            found.linked.extend(more.linked);
            found.hidden =
                found.hidden.zip(more.hidden).map(|(known, more)| [known, more].concat());
        }
        Ticket {
            version: Ticket::VERSION,
            decision,
            host: who.host.clone(),
            session: session.name.clone(),
            call: None,
            command: String::new(),
            program: Some(who.program.clone()).filter(|it| !it.is_empty()),
            project: project.root.clone(),
            added: project.added.clone(),
            policy: policy.digest.clone(),
            approved: Vec::new(),
            unconfined: false,
            kernel: policy.config.kernel,
            // Monitor mode refuses nothing.
            required: policy
                .terms
                .iter()
                .filter(|it| it.mode == Mode::Enforce)
                .flat_map(|it| it.require.clone())
                .collect(),
            found,
            // A program with grants shares no server with the rest, in either direction.
            peers: self.peers.join(
                crate::project_key(project.root.as_deref())
                    + if who.program.starts_with(Ticket::SERVER) { "" } else { &who.program },
            ),
            undo: crate::undo_folder(&self.folders, project.root.as_deref()),
            state: self.folders.state.clone(),
            home: self.home.clone(),
        }
    }

    /// The record already says that the call passed, so a failure here needs one of its own.
    pub(crate) fn issue(
        &self,
        ticket: &Ticket,
        profile: &str,
        open: Open,
    ) -> Result<PathBuf, String> {
        let issued = self.calls.lock().issue(ticket, profile, open);
        issued.map_err(|error| {
            let error = format!("the ticket cannot be written: {error}");
            self.recorder.note(Entry::Outcome(Outcome {
                error: Some(error.clone()),
                ..Outcome::new(ticket.decision, &ticket.session, Report::NotRun)
            }));
            error
        })
    }
}
