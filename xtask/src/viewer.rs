//! The npm packages that check the viewer. Building unspool needs none of them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, checkout, command};
use crate::{cache, install};

const PACKAGES: &[&str] = &[
    "@biomejs/biome@2.6.11",
    // The Firefox Profiler's own reader, which judges our files.
    "@firefox-devtools/profiler-cli@0.10.0",
    "playwright-core@1.66.1",
    "typescript@7.1.2",
];

/// The folder whose `node_modules` holds the packages. Tests know it as the environment `npm`.
pub fn tools() -> Result<PathBuf> {
    cache::folder("npm", &PACKAGES.join(" "), |folder| {
        let mut npm = with_node("npm")?;
        npm.args([
            "install",
            "--silent",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--prefix",
        ]);
        npm.arg(folder).args(PACKAGES).run()
    })
}

/// A command that finds our Node.js first on its `PATH`.
pub fn with_node(program: impl AsRef<Path>) -> Result<Command> {
    let mut path = install::environment("node")?.join("bin").into_os_string();
    path.push(":");
    path.push(std::env::var_os("PATH").unwrap_or_default());
    let mut command = command(program.as_ref());
    command.env("PATH", path);
    Ok(command)
}

/// Formats and lints the viewer with its tests, and checks the types of its source.
pub fn lint(_: &[&str]) -> Result<()> {
    let programs = tools()?.join("node_modules/.bin");
    let viewer = checkout().join("crates/profile/viewer");
    let mut biome = with_node(programs.join("biome"))?;
    let linted = biome.current_dir(&viewer).args(["ci", "--error-on-warnings"]).run();
    with_node(programs.join("tsc"))?.current_dir(&viewer).run().and(linted)
}
