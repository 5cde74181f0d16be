//! The tests of each runtime, with the releases that `cargo xtask test` leaves out.

use std::process::Stdio;

use anyhow::{Result, ensure};

use super::Step;
use crate::{install, test};

struct Runtime {
    /// The environment that its tests ask for. Each release takes its place in turn.
    name: &'static str,
    /// What each step is called after that name, and its package from conda-forge.
    releases: &'static [(&'static str, &'static str)],
    tests: &'static [&'static str],
    /// What those tests show.
    finding: &'static str,
}

const RUNTIMES: &[Runtime] = &[
    Runtime {
        name: "go",
        releases: &[
            ("1.21", "go-nocgo=1.21"),
            ("1.22", "go-nocgo=1.22"),
            ("1.23", "go-nocgo=1.23"),
            ("1.24", "go-nocgo=1.24"),
            ("1.25", "go-nocgo=1.25"),
        ],
        tests: &[
            "go::parked_goroutines_of_the_newest_release",
            "go::samples_of_the_newest_release",
        ],
        finding: "parked goroutines are those of runtime.Callers, and samples cross every switch",
    },
    Runtime {
        name: "python",
        releases: &[
            ("3.9", "python=3.9"),
            ("3.10", "python=3.10"),
            ("3.11", "python=3.11"),
            ("3.12", "python=3.12"),
            ("3.13", "python=3.13"),
            ("3.14", "python=3.14"),
            ("3.13t", "python-freethreading=3.13"),
            ("3.14t", "python-freethreading=3.14"),
            ("3.15t", "python-freethreading=3.15"),
        ],
        tests: &["python::the_newest_release"],
        finding: "samples, a snapshot and a core have the frames of its own tracebacks",
    },
];

/// A step for each release.
pub fn steps() -> Vec<Step> {
    let of = |runtime: &'static Runtime| {
        runtime.releases.iter().map(move |(release, package)| {
            let name = format!("{}-{release}", runtime.name);
            Step::new(name.clone(), move |_| run(runtime, &name, package))
        })
    };
    RUNTIMES.iter().flat_map(of).collect()
}

fn run(runtime: &Runtime, name: &str, package: &str) -> Result<String> {
    install::conda(name, &[package])?;
    let mut tests = test::native_tests();
    tests.env(format!("UNSPOOL_TEST_{}", runtime.name.to_uppercase()), name);
    tests.args(["--quiet", "--test", "cli", "--", "--exact"]).args(runtime.tests);
    let output = tests.stderr(Stdio::inherit()).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    ensure!(printed.contains(&format!("ok. {} passed", runtime.tests.len())), "{printed}");
    Ok(runtime.finding.to_owned())
}
