//! What recording the C# compiler adds to its CPU time.

use std::fs;

use anyhow::{Context, Result};

use super::Bench;
use super::measure::measure;
use super::usage::{field, time_bpf};
use crate::shell::Run;
use crate::{csc, install};

/// A compile's time varies by more than the recording adds. So there is one compile, and the two
/// costs are measured where they arise: in unspool's process, and in its BPF program.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["time"])?;
    let compile = csc::prepare(&bench.folder)?;
    let inspect = r#"cat $(grep -l "^prog_type:.7$" /proc/$PPID/fdinfo/*) >timed"#;
    let work = format!("/usr/bin/time -f '%U %S' -o times {compile} && {inspect}");
    fs::write(bench.folder.join("work"), work)?;
    let _timing = time_bpf()?;
    let all = measure(&mut bench.script("$UNSPOOL record -F 499 -o out.pb.gz -- bash work 2>log"))?;

    let read = |name| fs::read_to_string(bench.folder.join(name));
    let worked =
        read("times")?.split_whitespace().map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    let timed =
        field(&read("timed")?, "run_time_ns").context("the kernel has not timed the program")?;
    let (own, bpf) = (all.cpu - worked, timed / 1e9);
    println!(
        "CPU s: the compiler {:.2}, unspool's process {own:.2}, its BPF {bpf:.2}",
        worked - bpf
    );
    println!("recording adds {:.1}%", 100.0 * (own + bpf) / (worked - bpf));
    bench.script("grep -B1 'of stacks are complete' log").run()
}
