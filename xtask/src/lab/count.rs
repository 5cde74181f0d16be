//! `count` on a newer Valgrind, and in Callgrind's place under a real benchmark harness.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::Step;
use crate::cargo::{cargo, target_dir};
use crate::shell::{Run, checkout, command};
use crate::{cache, count_tool, install, test};

/// The release that `lab/gungraun/Cargo.toml` asks for. Its runner must be of the same one.
const GUNGRAUN: &str = "0.20.2";
const LIMITS: &str = "ir=2%,d1mr=50%";
/// The benchmarks that the feature `regressed` makes worse, and the limit that each then passes.
const REGRESSIONS: [&str; 5] = [
    "children Instructions",
    "instructions D1mr",
    "instructions Instructions",
    "misses D1mr",
    "threads Instructions",
];

/// Each step puts its own tool beside the one debug build, so two labs must take turns.
const TOOL_LOCK: &str = "lab-count-tool";

/// The two steps.
pub fn steps() -> Vec<Step> {
    vec![Step::new("count-valgrind-3.27", newer_valgrind), Step::new("count-gungraun", gungraun)]
}

/// The build that the tests use.
fn unspool() -> Result<PathBuf> {
    cargo().args(["build", "--workspace", "--bin", "unspool", "--locked"]).run()?;
    Ok(target_dir().join("debug/unspool"))
}

fn newer_valgrind(folder: &Path) -> Result<String> {
    let valgrind = install::conda("valgrind-3.27", &["valgrind=3.27"])?;
    let _lock = cache::lock(TOOL_LOCK)?;
    let unspool = unspool()?;
    let checked = (|| {
        let mut step = command(&unspool);
        step.arg("count-tool").env("PKG_CONFIG_PATH", valgrind.join("lib/pkgconfig")).run()?;
        let version = command(unspool.with_file_name(count_tool::NAME)).arg("--version").read()?;
        ensure!(version.starts_with("valgrind-3.27"), "the tool was built on {version}");

        let source = checkout().join("crates/testkit/workloads/count/harnessed.c");
        command("gcc").arg(source).arg("-o").arg(folder.join("program")).run()?;
        let mut count = command(&unspool);
        count.current_dir(folder).args(["count", "./program", "pidfd"]).run()?;

        let mut tests = test::native_tests();
        let output = tests
            .args(["--quiet", "--test", "cli", "count::"])
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        Ok("`unspool count-tool` builds on it, pidfd_open works, and the tests of count pass"
            .into())
    })();
    count_tool::run(None).and(checked)
}

fn gungraun(folder: &Path) -> Result<String> {
    install::debian(&["valgrind"])?;
    let _lock = cache::lock(TOOL_LOCK)?;
    count_tool::run(None)?;
    let runner = cache::folder("gungraun-runner", GUNGRAUN, |root| {
        let mut cargo = cargo();
        cargo.args(["install", "--debug", "--locked", "gungraun-runner", "--version", GUNGRAUN]);
        cargo.arg("--root").arg(root).env("CARGO_PROFILE_DEV_DEBUG", "false").run()
    })?;
    let (project, link) = (folder.join("project"), folder.join("valgrind"));
    command("cp").arg("-r").arg(checkout().join("xtask/lab/gungraun")).arg(&project).run()?;
    std::os::unix::fs::symlink(unspool()?, &link)?;

    let bench = |tool: &Path, name: &str, features: &str| {
        let mut cargo = cargo();
        cargo.current_dir(&project).args(["bench", "--quiet", "--no-fail-fast"]);
        cargo.args(["--bench", "library", "--bench", "program", "--features", features]);
        cargo.env("CARGO_TARGET_DIR", target_dir().join("gungraun"));
        cargo.env("GUNGRAUN_RUNNER", runner.join("bin/gungraun-runner"));
        cargo.env("GUNGRAUN_VALGRIND_BIN", tool).env("GUNGRAUN_HOME", folder.join(name));
        let output =
            cargo.env("GUNGRAUN_CALLGRIND_LIMITS", LIMITS).env("NO_COLOR", "1").output()?;
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        std::fs::write(folder.join(format!("{name}-{features}.log")), &printed)?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success() == features.is_empty(), "with {name}:\n{printed}{errors}");
        Ok(printed)
    };
    let mut largest = 0.0_f64;
    for features in ["", "regressed"] {
        let theirs = bench(Path::new("/usr/bin/valgrind.bin"), "callgrind", features)?;
        let ours = bench(&link, "unspool", features)?;
        for (name, printed) in [("Callgrind", &theirs), ("unspool", &ours)] {
            let (found, expected) =
                (regressions(printed), if features.is_empty() { &[] } else { &REGRESSIONS[..] });
            ensure!(found.iter().eq(expected), "with {name}, gungraun reports {found:?}");
        }
        let (ours, theirs) = (instructions(&ours)?, instructions(&theirs)?);
        ensure!(ours.len() == theirs.len() && !ours.is_empty(), "{ours:?} and {theirs:?}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            largest = largest.max(100.0 * (ours / theirs - 1.0).abs());
        }
    }
    ensure!(largest < 2.0, "a count is {largest:.2}% from Callgrind's");
    Ok(format!(
        "both tools give the same {} regressions, and counts within {largest:.2}%",
        REGRESSIONS.len()
    ))
}

/// Each benchmark and metric in the lists of regressions that end gungraun's reports.
fn regressions(printed: &str) -> BTreeSet<String> {
    let (mut found, mut benchmark) = (BTreeSet::new(), "");
    let lists = printed.split("\nRegressions:\n").skip(1);
    for line in lists.flat_map(|list| list.lines().take_while(|line| !line.starts_with("Gungraun")))
    {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Callgrind:", metric, ..] => drop(found.insert(format!("{benchmark} {metric}"))),
            [path, ..] => benchmark = path.trim_end_matches(':').rsplit(':').next().unwrap_or(path),
            [] => {}
        }
    }
    found
}

fn instructions(printed: &str) -> Result<Vec<f64>> {
    let rows = printed.lines().filter_map(|line| line.trim().strip_prefix("Instructions:"));
    rows.map(|row| row.split('|').next()?.trim().parse().ok())
        .collect::<Option<_>>()
        .context("cannot read gungraun's report")
}
