use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Where one user's Palisade keeps its files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folders {
    pub home: PathBuf,
    pub config: PathBuf,
    pub state: PathBuf,
    pub runtime: PathBuf,
}

impl Folders {
    /// The XDG folders of this process's environment.
    pub fn from_env() -> Result<Self, &'static str> {
        let given = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = env::home_dir()
            .filter(|home| home.is_absolute())
            .ok_or("HOME is not an absolute path")?;
        let under = |name, usual| given(name).unwrap_or_else(|| home.join(usual)).join("palisade");
        let config = under("XDG_CONFIG_HOME", ".config");
        let state = under("XDG_STATE_HOME", ".local/state");
        let runtime =
            given("XDG_RUNTIME_DIR").map_or_else(|| state.join("run"), |it| it.join("palisade"));
        Ok(Self { home, config, state, runtime })
    }

    /// The words that hand these folders to another process, whatever its environment.
    pub fn to_args(&self) -> Vec<OsString> {
        let paths = [&self.home, &self.config, &self.state, &self.runtime];
        ["--folders".into()].into_iter().chain(paths.map(OsString::from)).collect()
    }

    /// The reverse of [`Self::to_args`], given the words after the flag.
    pub fn from_args(words: &[OsString]) -> Option<Self> {
        let [home, config, state, runtime] = words else { return None };
        let [home, config, state, runtime] = [home, config, state, runtime].map(PathBuf::from);
        Some(Self { home, config, state, runtime })
    }

    pub fn ledger(&self) -> PathBuf {
        self.state.join("ledger")
    }

    pub fn device_key(&self) -> PathBuf {
        self.state.join("keys/device.key")
    }

    /// The key that a rotation is bringing in.
    pub fn next_device_key(&self) -> PathBuf {
        self.state.join("keys/next.key")
    }

    pub fn policies(&self) -> PathBuf {
        self.config.join("policies")
    }

    /// Each policy that decided a call, by its digest.
    pub fn past_policy(&self, digest: &str) -> PathBuf {
        self.state.join(format!("policies/{digest}.json"))
    }

    /// What `install` changed, and where.
    pub fn installations(&self) -> PathBuf {
        self.state.join("installed.json")
    }

    /// What commands destroyed, by project.
    pub fn undo(&self) -> PathBuf {
        self.state.join("undo")
    }

    /// The enrolment, and the packs and orders that the server has given.
    pub fn enrollment(&self) -> PathBuf {
        self.state.join("fleet.json")
    }

    pub fn pause(&self) -> PathBuf {
        self.state.join("paused.json")
    }

    /// It exists from `palisade stop` to `palisade resume`.
    pub fn stop_mark(state: &Path) -> PathBuf {
        state.join("stopped")
    }

    /// The projects whose permits count.
    pub fn trust(&self) -> PathBuf {
        self.state.join("trusted.json")
    }
}
