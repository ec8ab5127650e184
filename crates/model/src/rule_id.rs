//! The rules of the default pack that the code knows by name, to soften one or to give advice.

pub const ASK_HARD_RESET: &str = "ask-hard-reset";
pub const ASK_NEW_DOMAIN: &str = "ask-new-domain";
pub const ASK_REMOVE_PROJECT: &str = "ask-remove-project";
pub const HIDE_CREDENTIALS: &str = "hide-credentials";
pub const PROTECT_GIT_CONFIG: &str = "protect-git-config";
