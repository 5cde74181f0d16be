//! Samples seldom land where PHP has half linked a frame, so each instruction is visited.

use std::collections::BTreeSet;

use unspool_runtimes::{Process, TargetFiles};
use unspool_target::{PageCache, Target, traced_registers};
use unspool_testkit::{PHP_TRACING, Scratch, Tracee, php};
use unspool_unwind::{Script, Stack};

/// The calls of `stack`, root first, as the workload writes them.
fn calls(stack: &Stack) -> Vec<String> {
    let shown = |Script { function, file, line, .. }: &Script| match file {
        Some(file) => format!("{function} ({file}:{})", line.unwrap_or(0)),
        None => function.to_string(),
    };
    stack.scripts.iter().rev().map(|(_, it)| shown(it)).collect()
}

/// Whether `found` is the start of `trace`. Its last script can be at any line, and can be in an
/// internal function that calls no script.
fn follows(found: &[String], trace: &[&str]) -> bool {
    let Some(last) = found.iter().rposition(|call| call.ends_with(')')) else { return false };
    let function = |call: &str| call.rsplit_once(':').map(|(start, _)| start.to_owned());
    trace.get(last).is_some_and(|due| function(due) == function(&found[last]))
        && found[..last] == trace[..last]
        && found.len() <= last + 2
}

fn follow(flags: &str) {
    let scratch = Scratch::new();
    scratch.run("mkfifo go");
    let running = scratch.start(&format!("{} {flags} $W/php/steps.php", php()));
    running.until_asleep();
    let tracee = Tracee::attach(running.pid());
    let target = Target::from_process(running.pid(), Default::default()).unwrap();
    let mut process = Process::new(TargetFiles::default().space_of(&target));
    // With a writer, the workload's `open` returns.
    let _go = std::fs::File::options().read(true).write(true).open(scratch.path("go")).unwrap();
    let traces = scratch.read("traces");
    let traces: Vec<Vec<_>> = traces.lines().map(|trace| trace.split(';').collect()).collect();

    let (mut reached, mut steps, mut cut, mut wrong) = (BTreeSet::new(), 0, Vec::new(), Vec::new());
    loop {
        let registers = traced_registers(tracee.pid()).unwrap();
        let (stack, pc) = (process.walk(&registers, &PageCache::new(&target)), registers.pc);
        let found = calls(&stack);
        if found.last().is_some_and(|last| last.starts_with("usleep")) {
            break;
        }
        let matching = || traces.iter().filter(|trace| follows(&found, trace));
        if let Some(reason) = stack.end.reason() {
            cut.push(format!("{pc} {reason}"));
        } else if matching().next().is_none() {
            wrong.push(format!("{pc}: {found:?}"));
        }
        reached.extend(matching().filter(|trace| trace.len() == found.len()));
        steps += 1;
        assert!(steps < 500_000, "it makes no progress at {pc}: {found:?}");
        tracee.step(0).unwrap();
    }
    println!("{} of {steps} steps are incomplete: {}", cut.len(), cut.join(", "));
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!(reached, traces.iter().collect());
    assert!(cut.len() * 30 <= steps);
}

#[test]
fn each_instruction_of_phps_interpreter() {
    follow("");
}

#[test]
fn each_instruction_of_phps_traces() {
    follow(PHP_TRACING);
}
