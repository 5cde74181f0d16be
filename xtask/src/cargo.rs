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

/// An executable that cargo made.
pub struct Executable {
    /// Where it is.
    pub path: PathBuf,
    /// Its target's name.
    pub name: String,
    /// Whether it is an integration test.
    pub is_test: bool,
}

/// Runs a cargo command that builds, and returns the executables that it names.
pub fn executables(cargo: &mut Command) -> Result<Vec<Executable>> {
    let output = cargo.args(["--message-format", "json-render-diagnostics"]).read()?;
    let messages = output.lines().filter_map(|line| serde_json::from_str(line).ok());
    let executable = |message: serde_json::Value| {
        Some(Executable {
            path: message["executable"].as_str()?.into(),
            name: message["target"]["name"].as_str()?.to_owned(),
            is_test: message["target"]["kind"][0] == "test",
        })
    };
    Ok(messages.filter_map(executable).collect())
}

/// Installs what the build needs, builds for release, and returns the path of `unspool`.
pub fn build_release() -> Result<PathBuf> {
    install::debian(packages::BUILD)?;
    cargo().args(["build", "--release", "--locked"]).run()?;
    Ok(target_dir().join("release/unspool"))
}
