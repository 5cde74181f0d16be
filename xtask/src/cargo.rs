//! Calling cargo.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::install;
use crate::packages;
use crate::shell::{Run, checkout, command};

/// The cargo that started xtask.
pub fn cargo() -> Command {
    command(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// Where cargo builds. xtask itself is `debug/xtask` there, however the folder was configured.
pub fn target_dir() -> PathBuf {
    let xtask = std::env::current_exe().ok();
    let folder = xtask.as_deref().and_then(|xtask| xtask.ancestors().nth(2));
    folder.map_or_else(|| checkout().join("target"), PathBuf::from)
}

/// Installs what the build needs, builds for release, and returns the path of `unspool`.
pub fn build_release() -> Result<PathBuf> {
    install::debian(packages::BUILD)?;
    cargo().args(["build", "--release", "--locked"]).run()?;
    Ok(target_dir().join("release/unspool"))
}
