//! `record -a` and the agent on a whole machine, which only a guest may be.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use unspool_testkit::Folded;

use super::recording::{self, SHAPES};
use super::{Step, release};
use crate::arch::Arch;
use crate::vm::{Job, kernel, userland};

/// A step for each architecture.
pub fn steps() -> Vec<Step> {
    let step = |arch| Step::new(format!("machine-{arch}"), move |folder| run(arch, folder));
    [Arch::Amd64, Arch::Arm64].map(step).into()
}

fn run(arch: Arch, folder: &Path) -> Result<String> {
    let userland = userland::for_tests(arch, &[])?;
    let build = format!("gcc {} $W/shapes.c -o shapes", recording::flags(arch));
    recording::build(arch, &userland.root, folder, &build)?;
    let job = Job::new(kernel::get(kernel::DEFAULT, arch)?, userland)?;
    job.install(release::executables(arch)?)?;
    recording::run(job, folder, include_str!("../../lab/machine.sh"))?;

    let has_run = |(mode, _): &(&str, &str)| ["plain", "big", "signal"].contains(mode);
    let stacks =
        recording::judge(folder, &SHAPES.iter().copied().filter(has_run).collect::<Vec<_>>())?;
    let read = |name| fs::read_to_string(folder.join(name)).map(|text| Folded::parse(&text));
    let all = read("all.folded")?;
    let in_kernel = all.with("kthread_[k]");
    let (seen, complete) = (in_kernel.total(), in_kernel.complete().total());
    ensure!(
        seen > 0 && complete == seen,
        "{complete} of {seen} kernel threads' stacks are complete"
    );
    ensure!(all.with("do_idle_[k]").total() == 0, "idle time was sampled");
    let filtered = read("filtered.folded")?;
    let (own, foreign) = (filtered.with("spin").total(), filtered.with("frame_1m").total());
    ensure!(own > 0 && foreign == 0, "{own} samples of a command, and {foreign} of its neighbour");
    let waited = read("waits.folded")?.with("^ _start * main long_wait sleeper").total();
    ensure!(waited >= 1_490_000, "a wait of 1.5 s across intervals came to {waited} µs");
    Ok(format!("{stacks}; {seen} samples of kernel threads"))
}
