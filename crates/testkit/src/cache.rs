//! Where development tools are kept. `xtask` compiles this file too, so the two always agree.

use std::env::var_os;
use std::path::PathBuf;

/// The folder, outside the checkout, into which `cargo xtask` installs tools and guests.
pub fn dev_cache() -> PathBuf {
    let variable = |name| var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("UNSPOOL_DEV_CACHE").unwrap_or_else(|| {
        let home = || variable("HOME").unwrap_or_else(std::env::temp_dir).join(".cache");
        variable("XDG_CACHE_HOME").unwrap_or_else(home).join("unspool-dev")
    })
}
