//! What each profiler itself uses to record a program and name its frames.

use std::fs;

use anyhow::Result;

use super::Bench;
use super::measure::{Cost, Spread, own_cost};
use crate::install;
use crate::shell::Run;

const COMPILE: &str = "clang++ -O2 -include regex -c $CHECKOUT/xtask/demo.cc";
const SCRIPT: &str = "/usr/bin/python3 -c 'import json\nfor _ in range(30000): json.loads(json.dumps([*range(999)]))'";
const ROUNDS: usize = 5;

/// A name, and what goes before a command to record it at 499 Hz.
type Tool = (&'static str, String);

/// Compares unspool with perf and samply on a compile, and with py-spy on a script.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["linux-perf", "python3", "time"])?;
    let peers = install::conda("profilers", &["samply", "py-spy"])?.join("bin");
    let peers = peers.display();
    let unspool: Tool = ("unspool", "rm -rf .cache; $UNSPOOL record -o out.folded --".into());
    let perf = "f() { perf record -qN -m 16M -F 499 -e cpu-clock --call-graph dwarf,65528 -- \"$@\" && \
                perf script --no-inline -F comm,ip,sym; }; f";
    let mut native = vec![unspool.clone(), ("perf", perf.into())];
    if fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")?.trim().parse::<i32>()? <= 1 {
        let flags = "-s -r 499 --unstable-presymbolicate -o out.json";
        native.push(("samply", format!("rm -rf .cache; {peers}/samply record {flags} --")));
    } else {
        println!("samply is left out: it wants kernel.perf_event_paranoid at 1 or less");
    }
    compare(bench, "a compile", &native, COMPILE)?;
    let flags = "-r 499 --native --subprocesses -f raw -o out.folded";
    // py-spy's status does not tell how it went: it can fail to reap a command that has ended.
    let py_spy = format!(
        "f() {{ rm -f out.folded; {peers}/py-spy record {flags} -- \"$@\"; test -s out.folded; }}; f"
    );
    compare(bench, "a script", &[unspool, ("py-spy", py_spy)], SCRIPT)?;

    println!("ms until the command starts, and with that its samples");
    for (name, tool) in &native {
        let script =
            format!("a=$(date +%s%N); {tool} sh -c 'date +%s%N >b' &>log; echo $(($(<b) - a))");
        let delay = |_| Ok(bench.script(&script).read()?.trim().parse::<f64>()? / 1e6);
        println!(
            "{name:<12}{:>26}",
            Spread::of((0..ROUNDS).map(delay).collect::<Result<Vec<_>>>()?)
        );
    }
    Ok(())
}

/// The tools take turns, and each ratio is to the first tool in the same round.
fn compare(bench: &Bench, title: &str, tools: &[Tool], work: &str) -> Result<()> {
    let round = |_| tools.iter().map(|(_, tool)| own_cost(bench, tool, work)).collect();
    let rounds: Vec<Vec<Cost>> = (0..ROUNDS).map(round).collect::<Result<_>>()?;
    println!(
        "{title:<12}{:>21}{:>21}{:>21}{:>24}",
        "own CPU s", "ratio", "wall s", "largest process, MiB"
    );
    for (index, (name, _)) in tools.iter().enumerate() {
        let figure = |of: &dyn Fn(&[Cost]) -> f64| Spread::of(rounds.iter().map(|round| of(round)));
        let cpu = figure(&|round| round[index].cpu);
        let ratio = figure(&|round| round[index].cpu / round[0].cpu);
        let (wall, memory) =
            (figure(&|round| round[index].wall), figure(&|round| round[index].memory));
        println!("{name:<12}{cpu:>21}{ratio:>21}{wall:>21}{:>24.0}", memory.median);
    }
    Ok(())
}
