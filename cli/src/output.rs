//! Results go to standard output, messages to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use palisade_model::{InertJson, Printable};
use serde::Serialize;
use serde_json::json;

use crate::failure::Failure;
use crate::terminal::Terminal;

#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    pub(crate) fn result(self, value: &impl Serialize, text: impl Display) -> Result<(), Failure> {
        if self.json {
            self.line(InertJson(&serde_json::to_string(value)?))
        } else {
            self.line(text)
        }
    }

    /// For a result that is JSON with or without `--json`, which only puts it on one line.
    pub(crate) fn document(self, value: &impl Serialize) -> Result<(), Failure> {
        let laid_out = serde_json::to_string_pretty(value)?;
        self.result(
            value,
            Vec::from_iter(laid_out.lines().map(|it| InertJson(it).to_string())).join("\n"),
        )
    }

    /// Each of `lines` may hold someone else's text.
    pub(crate) fn lines(
        self,
        value: &impl Serialize,
        lines: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), Failure> {
        self.result(
            value,
            Vec::from_iter(lines.into_iter().map(|it| Printable(it.as_ref()).to_string()))
                .join("\n"),
        )
    }

    /// A reader that has had enough, such as `head`, is no failure.
    pub(crate) fn line(self, text: impl Display) -> Result<(), Failure> {
        match writeln!(io::stdout(), "{text}") {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }

    /// Hears how many bytes of how many are done. The bar shows only on a terminal.
    pub(crate) fn progress(self, doing: &'static str) -> impl FnMut(u64, u64) {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}");
        let bar = ProgressBar::no_length()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(doing)
            .with_finish(ProgressFinish::AndClear);
        move |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        }
    }

    /// Where to ask the user, unless a program is reading.
    pub(crate) fn terminal(self) -> Option<Terminal> {
        (!self.json && io::stdin().is_terminal()).then(Terminal::open).flatten()
    }

    pub(crate) fn message(self, text: impl Display) {
        let _ = writeln!(io::stderr(), "{text}");
    }

    pub(crate) fn warnings(self, warnings: &[String]) {
        for warning in warnings {
            self.message(format_args!("warning: {}", Printable(warning)));
        }
    }

    /// `owns_stdout` is false where standard output belongs to a command that is run.
    pub(crate) fn failure(self, failure: &Failure, owns_stdout: bool) {
        let lines: Vec<String> =
            failure.message.lines().map(|it| Printable(it).to_string()).collect();
        self.message(format_args!("error: {}", lines.join("\n")));
        if let Some(hint) = &failure.hint {
            self.message(format_args!("hint: {}", Printable(hint)));
        }
        if self.json && owns_stdout {
            let _ = self.result(
                &json!({ "ok": false, "error": failure.message, "hint": failure.hint }),
                "",
            );
        }
    }
}
