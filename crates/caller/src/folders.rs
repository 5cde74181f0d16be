//! The caller's own folders. They may not exist, and may not be writable.

use std::env;
use std::path::{Component, Path, PathBuf};

use crate::account::{Account, Caller};

/// `$HOME`, or under `sudo` the home of the user who called it.
pub fn home() -> Option<PathBuf> {
    let account = Caller::get().ok()?.and_then(|caller| caller.account.as_ref());
    account.map(|account| account.home.clone()).or_else(|| absolute("HOME"))
}

/// `$XDG_CACHE_HOME/unspool`, or `~/.cache/unspool`: for what can be fetched or computed again.
pub fn cache_folder() -> Option<PathBuf> {
    let base = absolute("XDG_CACHE_HOME").or_else(|| Some(home()?.join(".cache")))?;
    Some(base.join("unspool"))
}

/// Whether unspool runs under `sudo`, and `path` lies in root's home, where the caller has no say.
pub fn is_in_roots_home(path: &Path) -> bool {
    let is_inside = |root: Account| root.home.parent().is_some() && path.starts_with(root.home);
    matches!(Caller::get(), Ok(Some(_)))
        && path.components().all(|part| part != Component::ParentDir)
        && Account::of(0).is_some_and(is_inside)
}

fn absolute(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}
