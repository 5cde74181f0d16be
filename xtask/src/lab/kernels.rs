//! Each kernel loads the BPF programs and records the workloads.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::recording::{self, PLAIN, SHAPES};
use super::{Step, release};
use crate::arch::Arch;
use crate::vm::kernel::{self, KERNELS, LOCKDEP};
use crate::vm::{Job, userland};

/// Arguments of `record` that load the BPF programs which a plain one leaves out.
#[rustfmt::skip]
const MODES: &[&str] = &[
    "--all --wall --wakers --duration 0.2",
    "--gpu true",
    "--alloc -e page-faults -e sched:sched_switch -e uprobe:libc.so.6:malloc true",
    "--alloc -d 1 -p $$",
];

/// Half of `BPF_COMPLEXITY_LIMIT_INSNS`, in the kernel's linux/bpf.h.
const MOST_INSTRUCTIONS: u32 = 500_000;

/// It has no `bpf_loop`.
const WITHOUT_WALKER: &str = "5.10";

/// A step for each kernel on each of its architectures.
pub fn steps() -> Vec<Step> {
    let cells = KERNELS.iter().flat_map(|k| k.3.iter().map(|&arch| (k.0, arch)));
    let step = |(name, arch)| {
        Step::new(format!("kernel-{name}-{arch}"), move |folder| run(name, arch, folder))
    };
    cells.map(step).collect()
}

fn run(name: &str, arch: Arch, folder: &Path) -> Result<String> {
    let userland = userland::for_tests(arch, &[])?;
    let build = format!("gcc {} $W/shapes.c -o shapes", recording::flags(arch));
    recording::build(arch, &userland.root, folder, &build)?;
    let job = Job::new(kernel::get(name, arch)?, userland)?;
    job.install(release::executables(arch)?)?;
    let found = match name {
        WITHOUT_WALKER => without_walker(job, folder)?,
        LOCKDEP => with_walker(job, folder, include_str!("../../lab/load.sh"))?,
        _ => with_walker(job, folder, "")?,
    };
    Ok(format!("{}: {found}", fs::read_to_string(folder.join("release"))?.trim()))
}

fn with_walker(job: Job, folder: &Path, more: &str) -> Result<String> {
    let mut script = "uname -r >release; export UNSPOOL_LOG=debug\n".to_owned();
    script += &recording::record("--backend bpf", SHAPES);
    for mode in MODES {
        script += &format!("unspool record --backend bpf -o mode.folded {mode}\n");
    }
    // The verifier skips the code for PID namespaces unless unspool is in one.
    script += "unshare --pid --fork --mount-proc unspool record --backend bpf --wall -o mode.folded true\n";
    recording::run(job, folder, &(script + "unset UNSPOOL_LOG\n" + more))?;
    let stacks = recording::judge_kernel_walks(folder)?;

    let counts = verified_instructions(&fs::read_to_string(folder.join("log"))?);
    let is_good = counts.values().all(|count| (1..=MOST_INSTRUCTIONS).contains(count));
    ensure!(!counts.is_empty() && is_good, "the verifier went through {counts:?} instructions");
    let counts: Vec<_> = counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
    Ok(format!("{stacks}; instructions verified: {}", counts.join(", ")))
}

/// Each program's greatest count in unspool's log. It is zero for one that was never loaded.
fn verified_instructions(log: &str) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::new();
    let lines = log.lines().filter_map(|line| line.split_once("instructions verified: "));
    for (name, count) in lines.filter_map(|(_, rest)| rest.split_once(' ')) {
        let greatest = counts.entry(name.to_owned()).or_default();
        *greatest = count.parse().unwrap_or(0).max(*greatest);
    }
    counts
}

fn without_walker(job: Job, folder: &Path) -> Result<String> {
    let script = "uname -r >release
        unspool record --backend bpf -o - -- touch ran 2>refusal || echo $? >>refusal\n";
    recording::run(job, folder, &(script.to_owned() + &recording::record("", &[PLAIN])))?;
    let refusal = fs::read_to_string(folder.join("refusal"))?;
    let is_clear = refusal.contains("cannot run the BPF walker") && refusal.ends_with("\n125\n");
    ensure!(is_clear && refusal.lines().count() <= 3, "`--backend bpf` said {refusal:?}");
    ensure!(!folder.join("ran").exists(), "the command ran although it could not be recorded");
    let stacks = recording::judge(folder, &[PLAIN])?;
    Ok(format!("`--backend bpf` is refused; with the fallback, {stacks}"))
}
