//! `cargo xtask mutants`: changes the code in small ways, and lists the changes that no test notices.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::cargo::{cargo, target_dir};
use crate::shell::{Run, command, is_root};
use crate::{cache, install};

const VERSION: &str = "27.1.0";

/// Code in which a mistake would give a wrong answer, and no error: its name, its crate and its files.
#[rustfmt::skip]
const PARTS: &[(&str, &str, &str)] = &[
    ("rules", "unspool-unwind", "crates/unwind/src/cfi/*.rs"),
    ("heap", "unspool-heap", "crates/heap/src/allocators/glibc/*.rs"),
    ("stacks", "unspool-count-engine", "crates/count/engine/src/*.rs"),
    ("join", "unspool-gpu", "crates/gpu/src/{account,busy,join,ledger}.rs"),
];

/// Runs `cargo mutants` on the part called `name`, with its crate's tests and any further `arguments`.
pub fn run(name: &str, arguments: &[&str]) -> Result<ExitCode> {
    let (_, package, files) = PARTS.iter().find(|part| part.0 == name).with_context(|| {
        let names: Vec<_> = PARTS.iter().map(|part| part.0).collect();
        format!("no part is called `{name}`: choose from {}", names.join(", "))
    })?;
    ensure!(is_root(), "the tests need root: run this with sudo");
    install::for_tests()?;
    let tool = cache::folder("cargo-mutants", VERSION, |folder| {
        let package = format!("cargo-mutants@{VERSION}");
        cargo().args(["install", "--locked", "--debug", &package, "--root"]).arg(folder).run()
    })?;
    let mut mutants = command(tool.join("bin/cargo-mutants"));
    mutants.args(["mutants", "--package", package, "--file", files]);
    mutants.arg("--output").arg(target_dir()).env("UNSPOOL_DEV_CACHE", cache::dev_cache());
    let status = mutants.args(arguments).args(["--", "--tests"]).status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
