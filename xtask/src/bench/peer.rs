//! The agent beside OpenTelemetry's eBPF profiler. Both sample a whole machine, so each gets a guest.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use unspool_testkit::Folded;

use super::Bench;
use super::usage::field;
use crate::arch::Arch;
use crate::shell::{Run, checkout, quote};
use crate::vm::{Job, kernel, userland};
use crate::{cache, go, javac};

const PEER: &str = "go.opentelemetry.io/ebpf-profiler";
const VERSION: &str = "v0.0.202640";

const PACKAGES: &[&str] = &["libelf1t64", "openjdk-21-jre-headless", "python3"];

/// Each profiler, and its command. Both sample at 19 Hz and report every ten seconds.
const PROFILERS: [(&str, &str); 2] = [
    ("unspool", "/opt/unspool agent --otlp http://127.0.0.1:4318"),
    (
        "OpenTelemetry",
        "/opt/ebpf-profiler -collection-agent 127.0.0.1:4317 -disable-tls \
         -samples-per-second 19 -reporter-interval 10s -reporter-jitter 0",
    ),
];

/// The guest's clock counts 4 ns for each instruction.
const INSTRUCTIONS_A_SECOND: f64 = 250e6;

/// Runs each profiler on the same workloads, and prints how right it was and what it used.
pub fn run(bench: &Bench) -> Result<()> {
    let (sources, jdk) = (quote(checkout().join("xtask/lab/peer/workloads")), quote(javac::jdk()?));
    let (peer, work) = (quote(build_peer()?), "opt");
    let prepare = format!(
        "mkdir {work} && cd {work} && cp $UNSPOOL unspool &&
        cp {peer}/ebpf-profiler {peer}/sink {sources}/work.py . &&
        gcc -O2 -fomit-frame-pointer -pthread -I$W {sources}/native.c -o native &&
        {jdk}/bin/javac --release 21 -d . {sources}/Work.java"
    );
    bench.script(&prepare).run()?;
    for (name, command) in PROFILERS {
        let folder = bench.folder.join(name);
        fs::create_dir(&folder)?;
        profile_guest(&bench.folder.join(work), command, &folder)?;
        println!("{name}");
        print_stacks(&Folded::parse(&fs::read_to_string(folder.join("folded"))?));
        print_costs(&folder)?;
    }
    Ok(())
}

/// A folder with `ebpf-profiler`, and `sink`, to which both profilers send.
fn build_peer() -> Result<PathBuf> {
    let manifest = format!("module sink\n\ngo 1.26.0\n\nrequire {PEER} {VERSION}\n");
    let sink = include_str!("../../lab/peer/main.go");
    cache::version("ebpf-profiler", &format!("{manifest}{sink}"), |folder| {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("go.mod"), &manifest)?;
        fs::write(folder.join("main.go"), sink)?;
        go::go()?.current_dir(folder).args(["build", "-mod=mod", "-o", ".", ".", PEER]).run()
    })
}

/// Runs `guest.sh` in `folder`, with the files in `programs` under `/opt`.
fn profile_guest(programs: &Path, command: &str, folder: &Path) -> Result<()> {
    let system = userland::get("trixie", Arch::HOST, PACKAGES)?;
    let mut job = Job::new(kernel::get(kernel::DEFAULT, Arch::HOST)?, system)?;
    job.limit = Some(Duration::from_mins(20));
    job.share(folder);
    for entry in fs::read_dir(programs)? {
        let entry = entry?;
        job.add(&entry.path(), &Path::new("/opt").join(entry.file_name()))?;
    }
    let (here, script) = (quote(folder), include_str!("../../lab/peer/guest.sh"));
    let script = format!("cd {here}; exec >log 2>&1; set -- {command}\n{script}");
    let status = job.run(&script, &mut std::io::stdout())?;
    ensure!(status == 0, "the guest's script ended with {status}: see {}", folder.display());
    Ok(())
}

fn print_stacks(folded: &Folded) {
    let recursion = |depth| format!("_start main {}spin", "recurse ".repeat(depth));
    let workloads = [
        ("plain", "_start main outer inner spin".to_owned()),
        ("signal", "_start main interrupted handler spin".to_owned()),
        ("deep", recursion(100)),
        ("deeper", recursion(500)),
        ("python", "<module> outer inner spin".to_owned()),
        ("jvm", "Work.main Work.outer Work.inner Work.spin".to_owned()),
    ];
    println!("  right stacks   in the first 2 s    in a later 6 s");
    for (name, chain) in workloads {
        let [first, later] = [&format!("{name}-new"), name].map(|thread| {
            let own = folded.with(&format!("^ {thread}"));
            let right = own.0.iter().filter(|stack| holds(&stack.0[1..], &chain));
            format!("{} of {}", right.map(|stack| stack.1).sum::<u64>(), own.total())
        });
        println!("  {name:<13}{first:>18}{later:>18}");
    }
}

/// Whether `frames` hold just the calls of `chain`, whatever other functions lie between them.
fn holds(frames: &[String], chain: &str) -> bool {
    let chain: Vec<_> = chain.split(' ').collect();
    // The peer's name for a Java method is its signature, such as `void Work.outer(int)`.
    let names = frames.iter().filter_map(|frame| frame.split('(').next()?.rsplit(' ').next());
    names.filter(|name| chain.contains(name)).eq(chain.iter().copied())
}

fn print_costs(folder: &Path) -> Result<()> {
    println!("  phase     seconds  M instructions  in BPF  a second  heap MB  kernel MB  files MB");
    let mut before = [0.0; 3];
    for phase in ["started", "met", "steady", "churned"] {
        let text = fs::read_to_string(folder.join(phase))?;
        let get = |name| field(&text, name).with_context(|| format!("{phase} has no {name}"));
        let millions = |seconds| seconds * INSTRUCTIONS_A_SECOND / 1e6;
        let bpf = millions(get("run_time_ns")? / 1e9);
        let now = [get("microseconds")? / 1e6, millions(get("usage_usec")? / 1e6) + bpf, bpf];
        let [seconds, all, bpf] = [0, 1, 2].map(|index| now[index] - before[index]);
        before = now;
        // The rest of the kernel's memory is caches of files' names and the like.
        let kernel = (get("kernel")? - get("slab_reclaimable")?) / 1e6;
        let (heap, files) = (get("anon")? / 1e6, get("files")? * 1024.0 / 1e6);
        println!(
            "  {phase:<9}{seconds:>8.0}{all:>16.0}{bpf:>8.1}{:>10.2}{heap:>9.1}{kernel:>11.1}{files:>10.1}",
            all / seconds
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_missing_or_repeated_call_is_wrong() {
        let holds = |stack: &str| {
            let frames: Vec<_> = stack.split(';').map(str::to_owned).collect();
            super::holds(&frames, "A.f A.g A.g")
        };
        assert!(holds("start;void A.f(int, long);stub;A.g;A.g;leaf"));
        assert!(!holds("A.g;A.g") && !holds("A.f;A.g") && !holds("A.f;A.g;A.g;A.g"));
    }
}
