//! What each profiler costs: its own CPU time, each sample, and the wait until a command starts.

use std::fs;

use anyhow::Result;

use super::Bench;
use super::measure::{Cost, Spread, own_cost};
use super::shares::{Part, print_shares};
use crate::install;
use crate::shell::{Run, quote};

const COMPILE: &str = "clang++ -O2 -c -include regex regex.cc";
const SOURCE: &str = r#"bool f(const char* s) { return std::regex_match(s, std::regex("a+b")); }"#;
const SCRIPT: &str = "/usr/bin/python3 -c 'import json\nfor _ in range(10000): json.loads(json.dumps([*range(999)]))'";
const ROUNDS: usize = 5;
const USUAL_HERTZ: u32 = 499;
const FAST_HERTZ: u32 = 9999;

const PARTS: [Part; 7] = [
    ("verifying and compiling the BPF programs", &["bpf_prog_load"]),
    ("reading the kernel's types, making maps", &["bpf_object", "map_create"]),
    ("unpacking glibc's DWARF", &["inflate"]),
    ("naming frames", &["Recording::profile"]),
    ("compiling rules", &["cfi::compile"]),
    ("taking in samples", &["Recording::advance"]),
    ("the summary and the output", &["unspool_profile::"]),
];

/// A name, and what goes before a command to record it at `$HZ` and name its frames.
type Tool = (&'static str, String);

/// Compares unspool with samply on a compile, and with py-spy on a script. `UNSPOOL_BEFORE` can
/// name an earlier build, which then takes part too.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["clang", "gcc", "linux-perf", "python3", "time"])?;
    let peers = install::conda("profilers", &["samply", "py-spy"])?.join("bin");
    let peers = peers.display();
    let record = |build: &str| format!("{build} record -F $HZ -o out.folded --");
    let unspool: Tool = ("unspool", record("$UNSPOOL"));
    let mut native = vec![unspool.clone()];
    if let Some(before) = std::env::var_os("UNSPOOL_BEFORE") {
        native.push(("before", record(&quote(std::path::absolute(before)?))));
    }
    if fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")?.trim().parse::<i32>()? <= 1 {
        let flags = "-s -r $HZ --unstable-presymbolicate -o out.json";
        native.push(("samply", format!("{peers}/samply record {flags} --")));
    } else {
        println!("samply is left out: it wants kernel.perf_event_paranoid at 1 or less");
    }
    fs::write(bench.folder.join("regex.cc"), SOURCE)?;
    compare(bench, "a compile", &native, COMPILE)?;
    break_down(bench)?;
    start_delays(bench, &native)?;
    sample_costs(bench, &native)?;

    let flags = "-r $HZ --native --subprocesses -f raw -o out.folded";
    // py-spy's status does not tell how it went: it can fail to reap a command that has ended.
    let py_spy = format!(
        "f() {{ rm -f out.folded; {peers}/py-spy record {flags} -- \"$@\"; test -s out.folded; }}; f"
    );
    compare(bench, "a script", &[unspool, ("py-spy", py_spy)], SCRIPT)
}

/// The tools take turns, and each ratio is of the first tool to the other in the same round.
fn compare(bench: &Bench, title: &str, tools: &[Tool], work: &str) -> Result<()> {
    let cost = |(_, tool): &Tool| {
        own_cost(bench, &format!("rm -rf .cache; HZ={USUAL_HERTZ}; {tool}"), work)
    };
    let rounds: Vec<Vec<Cost>> =
        (0..ROUNDS).map(|_| tools.iter().map(cost).collect()).collect::<Result<_>>()?;
    let cpu: Vec<_> = rounds.iter().map(|round| round.iter().map(|it| it.cpu).collect()).collect();
    print_table(&format!("own CPU s, {title}"), tools.iter().map(|tool| tool.0), &cpu);
    Ok(())
}

/// Profiles unspool with itself, which makes it somewhat slower.
fn break_down(bench: &Bench) -> Result<()> {
    let inner = format!("$UNSPOOL record -o out.folded -- {COMPILE}");
    let script = format!(
        "ln -sf $UNSPOOL unspool; UNSPOOL=$PWD/unspool; rm -rf .cache
         $UNSPOOL record -F 1999 -o self.pb.gz -- sh -c '{inner}; {inner}; {inner}' 2>log
         $UNSPOOL report self.pb.gz --label process=unspool -o - --format folded"
    );
    println!("unspool's share of that compile goes to");
    print_shares(&bench.script(&script).read()?, &PARTS)
}

/// The time that unspool's programs spend in the verifier is a row too, since no start is shorter.
fn start_delays(bench: &Bench, tools: &[Tool]) -> Result<()> {
    let delay = |(_, tool): &Tool| {
        let script = format!(
            "rm -rf .cache; HZ={USUAL_HERTZ}; a=$EPOCHREALTIME; {tool} bash -c 'echo $EPOCHREALTIME >b' &>log
             b=$(<b); echo $((${{b//[.,]}} - ${{a//[.,]}}))"
        );
        Ok(bench.script(&script).read()?.trim().parse::<f64>()? / 1e3)
    };
    let verifying = || {
        let script = "UNSPOOL_LOG=debug $UNSPOOL record -o out.folded -- true 2>&1 | sed -n 's/.*µs to verify://p'";
        Ok(bench.script(script).read()?.trim().parse::<f64>()? / 1e3)
    };
    let round = |_| tools.iter().map(delay).chain([verifying()]).collect();
    let names = tools.iter().map(|tool| tool.0).chain(["unspool's verifying alone"]);
    let rounds = (0..5 * ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    print_table("ms until a command starts", names, &rounds);
    Ok(())
}

/// A sample costs the time for which it interrupts the program, and some of the tool's own. The cost
/// of a short run is subtracted, which cancels that of starting.
fn sample_costs(bench: &Bench, tools: &[Tool]) -> Result<()> {
    const MILLISECONDS: [u32; 2] = [100, 2600];
    bench
        .script("gcc -O2 -fomit-frame-pointer $CHECKOUT/xtask/bench/interrupted.c -o spin")
        .run()?;
    let per_sample = |tool: &str| -> Result<f64> {
        let [short, long] = MILLISECONDS.map(|milliseconds| -> Result<f64> {
            let work = format!("sh -c 'exec ./spin {milliseconds} >gaps'");
            let own =
                own_cost(bench, &format!("rm -rf .cache; HZ={FAST_HERTZ}; {tool}"), &work)?.cpu;
            let gaps: f64 = fs::read_to_string(bench.folder.join("gaps"))?.trim().parse()?;
            Ok(own * 1e6 + gaps / 1e3)
        });
        let samples = f64::from((MILLISECONDS[1] - MILLISECONDS[0]) * FAST_HERTZ) / 1e3;
        Ok((long? - short?) / samples)
    };
    let (mut timers, mut rounds) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let timer = per_sample("perf record -qN -e cpu-clock -F $HZ --")?;
        timers.push(timer);
        rounds.push(tools.iter().map(|it| Ok(per_sample(&it.1)? - timer)).collect::<Result<_>>()?);
    }
    println!("µs for a tick of perf's timer, with no stack: {}", Spread::of(timers));
    print_table("µs more for a sample", tools.iter().map(|tool| tool.0), &rounds);
    Ok(())
}

/// Each round has a figure for each name.
fn print_table(title: &str, names: impl Iterator<Item = &'static str>, rounds: &[Vec<f64>]) {
    println!("{title:<36}{:>20}{:>24}", "median (range)", "unspool's over it");
    for (index, name) in names.enumerate() {
        let figure = Spread::of(rounds.iter().map(|round| round[index]));
        let ratio = Spread::of(rounds.iter().map(|round| round[0] / round[index]));
        println!("  {name:<28}{figure:>26}{ratio:>24}");
    }
}
