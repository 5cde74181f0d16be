//! The integration tests, cross-compiled and run in one guest.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::tally::Tally;
use crate::arch::Arch;
use crate::cross::{self, Goal};
use crate::shell::{announce, checkout, quote};
use crate::vm::{Job, kernel, userland};

/// What runs in the arm64 guest as part of `cargo xtask test`: the name of a test executable, and
/// parts of its tests' names. Emulation is slow, so these are the tests that depend on the
/// architecture. Each part must match a test.
#[rustfmt::skip]
const USUAL: &[(&str, &[&str])] = &[
    ("target", &["process::"]),
];

/// Runs the tests whose names contain `filter`, or else the usual ones.
pub fn run(arch: Arch, filter: Option<&str>, tally: &mut Tally) -> Result<()> {
    let usual: Vec<_> = USUAL.iter().map(|(name, _)| *name).collect();
    let built = cross::build(arch, Goal::Tests(if filter.is_some() { &["*"] } else { &usual }))?;
    let mut job = Job::new(kernel::get(kernel::DEFAULT, arch)?, userland::for_tests(arch, &[])?)?;
    job.limit = Some(Duration::from_mins(30));
    job.share(&checkout());

    // Without cargo to ask, insta must be told where the snapshots' paths start.
    let mut script =
        format!("cd {}; export INSTA_WORKSPACE_ROOT=$PWD; status=0\n", quote(checkout()));
    for built in &built {
        job.add(&built.file, &built.original)?;
        if !built.is_test {
            continue;
        }
        let (tests, name) = (quote(&built.original), &built.name);
        let listed =
            USUAL.iter().filter(|(listed, _)| listed == name).flat_map(|(_, parts)| *parts);
        let parts: Vec<_> = filter.map_or_else(|| listed.map(quote).collect(), |f| vec![quote(f)]);
        let parts = parts.join(" ");
        if filter.is_none() {
            writeln!(script, "all=$({tests} --list); for part in {parts}; do")?;
            let complain = format!("echo \"{name} has no test like $part\" >&2; status=1");
            writeln!(script, "[[ $all = *$part*': test'* ]] || {{ {complain}; }}; done")?;
        }
        writeln!(script, "echo '     Running {name}' >&2; {tests} {parts} || status=1")?;
    }
    announce(&format!("testing in an {arch} guest"));
    ensure!(job.run(&(script + "exit $status"), tally)? == 0, "tests failed in the {arch} guest");
    Ok(())
}
