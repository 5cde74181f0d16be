//! `cargo xtask test`: install, lint, test, and count.

mod guest;
mod tally;

use std::process::{Command, ExitCode};

use anyhow::Result;

pub use self::guest::run_with;
use self::tally::Tally;
use crate::arch::Arch;
use crate::cache::dev_cache;
use crate::cargo::cargo;
use crate::shell::{announce, is_root};
use crate::{install, lint};

/// Runs the tests whose names contain `filter`, or else the linters and all the tests.
pub fn run(filter: Option<&str>) -> Result<ExitCode> {
    install::for_tests()?;
    let mut tally = Tally::default();
    if filter.is_none() {
        tally.step(|_| lint::run());
    }
    announce("testing");
    tally.step(|tally| tally.follow(native_tests().args(filter)));
    // The arm64 guest takes longest, so it is the one to watch.
    let mut guests = vec![Arch::Arm64, Arch::HOST];
    guests.dedup();
    guest::run_usual(&guests, filter.unwrap_or_default(), &mut tally);
    Ok(tally.finish(filter))
}

/// Runs the integration tests whose names contain `filter`, or else the usual ones, in a guest.
pub fn run_in_guest(arch: Arch, filter: Option<&str>) -> Result<ExitCode> {
    install::for_tests()?;
    let mut tally = Tally::default();
    match filter {
        Some(filter) => tally.step(|tally| guest::run_matching(arch, filter, tally)),
        None => guest::run_usual(&[arch], "", &mut tally),
    }
    Ok(tally.finish(filter))
}

/// Builds the tests as the user and runs them as root, which loading BPF programs needs.
pub fn native_tests() -> Command {
    let mut cargo = cargo();
    cargo.args(["test", "--workspace", "--locked", "--no-fail-fast"]);
    cargo.env("UNSPOOL_DEV_CACHE", dev_cache());
    if !is_root() {
        let path = format!("PATH={}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
        let runner = ["sudo", "--preserve-env", "env", &path];
        cargo.args(["--config", &format!("target.'cfg(all())'.runner = {runner:?}")]);
    }
    cargo
}
