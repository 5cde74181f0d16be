//! `cargo xtask mutants`: changes the code in small ways, and lists the changes that no test notices.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::cargo::{cargo, target_dir};
use crate::shell::{Run, command, is_root};
use crate::{cache, install};

const VERSION: &str = "27.1.0";

/// Code in which a mistake would give a wrong answer, and no error.
struct Part {
    name: &'static str,
    files: &'static [&'static str],
    packages: &'static str,
    /// What the names of its tests contain.
    tests: &'static [&'static str],
}

#[rustfmt::skip]
const PARTS: &[Part] = &[
    Part { name: "rules", files: &["crates/unwind/src/cfi/*.rs"], packages: "unspool-unwind", tests: &[] },
    Part { name: "heap", files: &["crates/heap/src/glibc/*.rs"], packages: "unspool,unspool-heap", tests: &["heap::", "glibc::"] },
    Part { name: "stacks", files: &["crates/count/engine/src/*.rs"], packages: "unspool-count-engine", tests: &[] },
    Part { name: "join", files: &["crates/gpu/src/{account,busy,join,ledger}.rs"], packages: "unspool-gpu", tests: &[] },
];

/// Runs `cargo mutants` on the part called `name`, with any further `arguments`.
pub fn run(name: &str, arguments: &[&str]) -> Result<ExitCode> {
    let part = PARTS.iter().find(|part| part.name == name).with_context(|| {
        let names: Vec<_> = PARTS.iter().map(|part| part.name).collect();
        format!("no part is called `{name}`: choose from {}", names.join(", "))
    })?;
    ensure!(is_root(), "the tests need root: run this with sudo");
    install::for_tests()?;
    let tool = cache::folder("cargo-mutants", VERSION, |folder| {
        let package = format!("cargo-mutants@{VERSION}");
        cargo().args(["install", "--locked", "--debug", &package, "--root"]).arg(folder).run()
    })?;
    let mut mutants = command(tool.join("bin/cargo-mutants"));
    mutants.args(["mutants", "--workspace", "--test-package", part.packages]);
    mutants.args(part.files.iter().flat_map(|file| ["--file", file]));
    mutants.arg("--output").arg(target_dir()).env("UNSPOOL_DEV_CACHE", cache::dev_cache());
    let status = mutants.args(arguments).args(["--", "--tests", "--"]).args(part.tests).status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
