//! What the lab's steps share: a guest that records the test workloads, and a judge of its stacks.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::cross;
use crate::shell::{Run, checkout, command, quote};
use crate::vm::Job;

/// A mode of `shapes.c`, and the frames that end each of its stacks. `*` is any run of frames,
/// and `name*3` is three of one name. If `*` is last, the chain holds for all that `main` runs.
pub type Shape = (&'static str, &'static str);

/// A stack that any back end can walk.
pub const PLAIN: Shape = ("plain", "main outer inner spin");

/// Stacks that take different paths through the walker.
pub const SHAPES: &[Shape] = &[
    PLAIN,
    ("deep", "main recurse*1000 spin"),
    ("big", "main frame_1m frame_72k spin"),
    ("signal", "main interrupted * handler spin"),
    ("callback", "main sorter * compare spin"),
    ("jit", "main jit_caller jitted spin"),
    ("vdso", "main vdso_caller *"),
];

/// Optimized, without frame pointers, and on arm64 with signed return addresses.
pub fn flags(arch: Arch) -> &'static str {
    match arch {
        Arch::Amd64 => "-O2 -fomit-frame-pointer -pthread",
        Arch::Arm64 => "-O2 -fomit-frame-pointer -pthread -mbranch-protection=standard",
    }
}

/// Runs `script` in `folder` on the host, where `gcc` and the like build for `arch`.
pub fn build(arch: Arch, root: &Path, folder: &Path, script: &str) -> Result<()> {
    let tools = folder.join("tools");
    cross::write_tools(arch, root, &tools)?;
    let mut bash = command("bash");
    bash.args(["-ec", &format!("PATH={}:$PATH; {script}", quote(tools))]).current_dir(folder);
    bash.env("W", checkout().join("crates/testkit/workloads")).env("SYSROOT", root).run()
}

/// Runs `script` in the guest of `job`, in `folder`. Every command must succeed, and the kernel
/// must have nothing to complain of.
pub fn run(mut job: Job, folder: &Path, script: &str) -> Result<()> {
    job.limit = Some(Duration::from_mins(20));
    job.share(folder);
    let (here, log) = (quote(folder), folder.join("log"));
    let script = format!("cd {here}; trap 'dmesg >dmesg' EXIT; exec >log 2>&1; set -ex\n{script}");
    let status = job.run(&script, &mut std::io::stdout())?;
    ensure!(status == 0, "the guest's script ended with {status}: see {}", log.display());

    let kernel_log = String::from_utf8_lossy(&fs::read(folder.join("dmesg"))?).into_owned();
    let signs = ["BUG:", "WARNING:", "Call Trace:", "Call trace:", "INFO: trying to register"];
    let complaint = kernel_log.lines().find(|line| signs.iter().any(|sign| line.contains(sign)));
    ensure!(complaint.is_none(), "the kernel logged {complaint:?}: see {}", folder.display());
    Ok(())
}

/// The script that records `./shapes` in each of its `shapes`, with these `options`.
///
/// Loading the BPF programs takes long under emulation, so one recording holds them all. Each mode
/// runs from a copy of its own, which names its thread and has no rules in the kernel yet. A pause
/// follows it, since the emulated recorder falls behind on the deepest and the largest stacks.
pub fn record(options: &str, shapes: &[Shape]) -> String {
    let modes: Vec<_> = shapes.iter().map(|shape| shape.0).collect();
    let each = |command| format!("for mode in {}; do {command}; done", modes.join(" "));
    let (copy, run) = (each("cp shapes /tmp/$mode"), each("/tmp/$mode $mode 700; sleep 1"));
    let split = each("unspool report all.pb.gz --label thread=$mode -o $mode.folded");
    format!("{copy}\nunspool record {options} -o all.pb.gz -- sh -ec '{run}'\n{split}\n")
}

/// Judges what [`record`] left in `folder`, and says how many stacks were right. 99% must be.
pub fn judge(folder: &Path, shapes: &[Shape]) -> Result<String> {
    let (mut all_right, mut all) = (0, 0);
    for (mode, chain) in shapes {
        let file = folder.join(format!("{mode}.folded"));
        let folded = fs::read_to_string(&file).with_context(|| file.display().to_string())?;
        // Each mode runs from its own copy of the program, whose name tells their functions apart.
        let (right, total) = count(&folded.replace(&format!(" ({mode})"), ""), chain);
        let is_good = total >= 50 && right * 100 >= total * 99;
        ensure!(is_good, "{right} of {total} stacks are right in {}", file.display());
        (all_right, all) = (all_right + right, all + total);
    }
    Ok(format!("{all_right} of {all} stacks right"))
}

/// The same for all of [`SHAPES`], with glibc and the BPF back end. User space finishes what the
/// kernel cannot, so right stacks alone do not show that its walker works.
pub fn judge_kernel_walks(folder: &Path) -> Result<String> {
    let log = fs::read_to_string(folder.join("log"))?;
    let before = log.split_once("% of walks finished in the kernel").map_or("", |split| split.0);
    let share: f64 = before.rsplit(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0.0);
    ensure!(share > 50.0, "only {share}% of walks finished in the kernel");
    let clock = fs::read_to_string(folder.join("vdso.folded"))?;
    ensure!(clock.contains("clock_gettime;__"), "no sample is in the vDSO");
    Ok(format!("{}, {share}% walked in the kernel", judge(folder, SHAPES)?))
}

/// Of the samples in the last function that `chain` names, how many have that chain, from a root.
fn count(folded: &str, chain: &str) -> (u64, u64) {
    let links = chain.split(' ').flat_map(|link| {
        let repeated = link.split_once('*').and_then(|(name, n)| Some((name, n.parse().ok()?)));
        let (name, times) = repeated.unwrap_or((link, 1));
        std::iter::repeat_n(name, times)
    });
    let pattern: Vec<_> = ["_start", "*"].into_iter().chain(links).collect();
    // On arm64, musl's `_start` makes only tail calls, so the root is the caller of `main`.
    let is_right = |frames: &[&str]| match frames {
        [root, rest @ ..] if root.starts_with("libc.so+") => matches(&pattern[2..], rest),
        _ => matches(&pattern, frames),
    };
    let leaf = pattern.iter().rfind(|name| **name != "*").copied().unwrap_or_default();
    let (mut right, mut total) = (0, 0);
    for (stack, samples) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        let frames: Vec<_> = stack.split(';').collect();
        // Stacks that stop short can lack the leaf's caller, so every one of them counts.
        let is_incomplete = frames[0].starts_with("[incomplete");
        let samples: u64 = samples.parse().unwrap_or(0);
        let last = frames.iter().rposition(|frame| *frame == leaf);
        if last.is_some() || is_incomplete || chain.ends_with('*') && frames.contains(&"main") {
            total += samples;
        }
        if !is_incomplete && last.is_some_and(|last| is_right(&frames[..=last])) {
            right += samples;
        }
    }
    (right, total)
}

fn matches(pattern: &[&str], frames: &[&str]) -> bool {
    match pattern {
        [] => frames.is_empty(),
        ["*", rest @ ..] => (0..=frames.len()).any(|skip| matches(rest, &frames[skip..])),
        [name, rest @ ..] => frames.first() == Some(name) && matches(rest, &frames[1..]),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_skipped_frame_or_a_missing_root_is_wrong() {
        let folded = "_start;libc;main;outer;inner;spin;clock_gettime 7\n\
                      _start;main;inner;spin 2\n\
                      [incomplete: loop];main;outer;inner;spin 1\n\
                      _start;main 40\n";
        assert_eq!(super::count(folded, "main outer inner spin"), (7, 10));
        assert_eq!(super::count("_start;f;f;g 3\n_start;f;g 1\n", "f*2 g"), (3, 4));
        assert_eq!(super::count("_start;main;f;g 3\n_start;main;g 1\n", "main f *"), (3, 4));
    }
}
