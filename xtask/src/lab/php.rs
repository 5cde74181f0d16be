//! The tests of PHP with each build that `cargo xtask test` leaves out, and on arm64.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Result, ensure};

use super::Step;
use crate::arch::Arch;
use crate::{install, php, test};

/// Sets a build up under a name.
type Install = fn(&str) -> Result<PathBuf>;

/// Each build, and the tests that need what it lacks.
const BUILDS: &[(&str, Install, &[&str])] = &[
    ("php-8.4", |name| php::unpack(name, "trixie", "8.4"), &[]),
    ("php-8.5", |name| install::conda(name, &["php=8.5"]), &["php::hosts"]),
    ("php-zts", php::build_thread_safe, &["regular_", "request", "workers", "unknown_version"]),
];

const ON_ARM64: &[(&str, &str)] = &[
    ("cli", "php::chain::a_parked_process"),
    ("cli", "php::chain::regular_expressions"),
    ("cli", "php::chain::samples_in_the_interpreter"),
    ("cli", "php::chain::samples_in_traces"),
    ("php_steps", ""),
];

const FINDING: &str = "samples, a snapshot and a core have the frames of PHP's own backtraces";

/// A step for each build, and one for arm64.
pub fn steps() -> Vec<Step> {
    let each = BUILDS.iter().map(|&(name, install, lacking)| {
        Step::new(name, move |_| install(name).and_then(|_| with_build(name, lacking)))
    });
    let on_arm64 = |_: &_| {
        test::run_with(Arch::Arm64, ON_ARM64, &["php8.4-cli"], "").map(|()| FINDING.to_owned())
    };
    each.chain([Step::new("php-arm64", on_arm64)]).collect()
}

fn with_build(name: &str, lacking: &[&str]) -> Result<String> {
    let mut tests = test::native_tests();
    tests.env("UNSPOOL_TEST_PHP", name).stderr(Stdio::inherit());
    tests.args(["--quiet", "--test", "cli", "--test", "php_steps", "--", "php"]);
    let output = tests.args(lacking.iter().flat_map(|test| ["--skip", test])).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success() && !printed.contains("ok. 0 passed"), "{printed}");
    Ok(FINDING.to_owned())
}
