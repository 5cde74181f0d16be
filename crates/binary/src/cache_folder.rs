//! Where unspool keeps what it can fetch or compute again.

use std::env;
use std::path::PathBuf;

/// `$XDG_CACHE_HOME/unspool`, or `~/.cache/unspool`. It may not exist, and may not be writable.
pub fn cache_folder() -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
    Some(base.join("unspool"))
}
