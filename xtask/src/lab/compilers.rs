//! Each compiler's frames on arm64, with and without signed return addresses.

use std::path::Path;

use anyhow::Result;

use super::recording::{self, SHAPES};
use super::{Step, release};
use crate::arch::Arch;
use crate::vm::{Job, kernel, userland};

const ARCH: Arch = Arch::Arm64;

/// A step for each compiler and each protection.
pub fn steps() -> Vec<Step> {
    let step = |compiler, (name, protection)| {
        let run = move |folder: &Path| run(compiler, protection, folder);
        Step::new(format!("compiler-{compiler}-{name}-{ARCH}"), run)
    };
    let both = |compiler| [("plain", "none"), ("signed", "standard")].map(|it| step(compiler, it));
    ["gcc", "clang"].into_iter().flat_map(both).collect()
}

fn run(compiler: &str, protection: &str, folder: &Path) -> Result<String> {
    let userland = userland::for_tests(ARCH, &[])?;
    let flags = format!("-O2 -g -fomit-frame-pointer -pthread -mbranch-protection={protection}");
    let build = format!("{compiler} {flags} $W/shapes.c -o shapes");
    recording::build(ARCH, &userland.root, folder, &build)?;
    let job = Job::new(kernel::get(kernel::DEFAULT, ARCH)?, userland)?;
    job.install(release::executables(ARCH)?)?;
    // On a CPU that cannot sign, the instructions do nothing.
    let script = "grep -qw paca /proc/cpuinfo\n".to_owned();
    recording::run(job, folder, &(script + &recording::record("--backend bpf", SHAPES)))?;
    recording::judge_kernel_walks(folder)
}
