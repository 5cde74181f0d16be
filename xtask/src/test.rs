//! `cargo xtask test`: install, lint, test, and count.

use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};

use crate::cache::dev_cache;
use crate::cargo::cargo;
use crate::shell::{announce, describe, is_root};
use crate::{install, lint};

/// Runs the tests whose names contain `filter`, or else the linters and all the tests.
pub fn run(filter: Option<&str>) -> Result<ExitCode> {
    install::for_tests()?;
    let mut tally = Tally::default();
    if filter.is_none() {
        tally.step(lint::run());
    }
    announce("testing");
    tally.follow(native_tests().args(filter))?;

    if let (0, 0, Some(filter)) = (tally.passed, tally.failed, filter) {
        eprintln!("xtask: no test's name contains `{filter}`");
    }
    println!("{} passed, {} failed", tally.passed, tally.failed);
    Ok(if tally.passed > 0 && tally.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Builds the tests as the user and runs them as root, which loading BPF programs needs.
fn native_tests() -> Command {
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

/// How many tests passed and failed. A failure outside any test counts as one.
#[derive(Debug, Default, PartialEq)]
struct Tally {
    passed: u32,
    failed: u32,
}

impl Tally {
    fn step(&mut self, result: Result<()>) {
        if let Err(error) = result {
            eprintln!("xtask: {error:#}");
            self.failed += 1;
        }
    }

    /// Runs `tests`, passing on what they print and counting their results.
    fn follow(&mut self, tests: &mut Command) -> Result<()> {
        let child = tests.stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start {}", describe(tests)))?;
        let failed_before = self.failed;
        for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            println!("{line}");
            self.count(&line);
        }
        if !child.wait()?.success() && self.failed == failed_before {
            self.failed += 1;
        }
        Ok(())
    }

    /// Adds the numbers in `line`, if it is the summary that ends a test executable's output.
    fn count(&mut self, line: &str) {
        let words: Vec<_> = line.split(' ').collect();
        if let ["test", "result:", _, passed, "passed;", failed, "failed;", ..] = words[..] {
            self.passed += passed.parse().unwrap_or(0);
            self.failed += failed.parse().unwrap_or(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally_of(script: &str) -> Tally {
        let mut tally = Tally::default();
        tally.follow(Command::new("sh").args(["-c", script])).unwrap();
        tally
    }

    #[test]
    fn sums_the_summaries() {
        let mut tally = Tally::default();
        tally.count("test result: ok. 3 passed; 0 failed; 0 ignored");
        tally.count("test walks ... ok");
        tally.count("test result: FAILED. 4 passed; 2 failed; 0 ignored");
        assert_eq!(tally, Tally { passed: 7, failed: 2 });
    }

    #[test]
    fn a_crash_without_a_summary_is_a_failure() {
        assert_eq!(tally_of("kill -KILL $$"), Tally { passed: 0, failed: 1 });
    }
}
