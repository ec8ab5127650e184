use std::fs;
use std::path::{Path, PathBuf};

use palisade_ledger::{Fault, Pins, Writer, verify};
use palisade_model::{Entry, PolicyChange};
use palisade_seal::Signer;
use tempfile::TempDir;

pub(crate) fn entry(number: usize) -> Entry {
    Entry::Policy(PolicyChange { folder: format!("/folder/{number}"), ..PolicyChange::default() })
}

pub(crate) struct Sample {
    folder: TempDir,
    pub(crate) signer: Signer,
}

impl Sample {
    /// A cleanly stopped ledger with one batch of each given size.
    pub(crate) fn new(batches: &[usize], segment_bytes: u64) -> Self {
        let sample = Self { folder: TempDir::new().unwrap(), signer: Signer::generate().unwrap() };
        let mut writer = sample.writer().with_segment_bytes(segment_bytes);
        for &size in batches {
            writer.append((0..size).map(entry).collect()).unwrap();
        }
        writer.checkpoint().unwrap();
        sample
    }

    pub(crate) fn plain() -> Self {
        Self::new(&[1; 9], u64::MAX)
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn writer(&self) -> Writer {
        Writer::open(self.path(), self.signer.clone()).unwrap()
    }

    pub(crate) fn segments(&self) -> Vec<PathBuf> {
        let all = fs::read_dir(self.path()).unwrap().map(|it| it.unwrap().path());
        let mut found: Vec<_> = all.filter(|it| it.extension() == Some("jsonl".as_ref())).collect();
        found.sort();
        found
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let text: String =
            self.segments().iter().map(|it| fs::read_to_string(it).unwrap()).collect();
        text.lines().map(String::from).collect()
    }

    pub(crate) fn edit(&self, change: impl FnOnce(&mut Vec<String>)) {
        let mut lines = self.lines();
        change(&mut lines);
        fs::write(&self.segments()[0], lines.join("\n") + "\n").unwrap();
    }

    pub(crate) fn checkpoint(&self) -> String {
        fs::read_to_string(self.path().join("checkpoint")).unwrap()
    }

    pub(crate) fn records(&self) -> u64 {
        let pins = Pins { key: Some(self.signer.verifier()), ..Pins::default() };
        verify(self.path(), &pins).unwrap().records
    }

    pub(crate) fn fault(&self) -> Fault {
        verify(self.path(), &Pins::default()).unwrap_err()
    }
}
