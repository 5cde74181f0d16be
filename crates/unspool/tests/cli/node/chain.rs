//! Every kind of call, in every tier, against `Error.stack`.

use unspool_testkit::{Folded, Scratch, is_emulated};

use super::{dumped, milliseconds, mostly_complete, parts, prepared, recorded};

/// The frames that are not JavaScript's, in their places.
const BETWEEN: &str = "entry* * throughAddon* * addon_bridge * evaluated* * relay* * leaf*";

fn with_addon() -> Scratch {
    let scratch = prepared();
    scratch.build("gcc -O2 -shared -fPIC $W/node/addon.c -o addon.node");
    scratch
}

/// The JavaScript frames from `entry` on.
fn calls(frames: &[String]) -> Vec<&str> {
    let is_call =
        |frame: &&str| parts(frame).is_some_and(|(_, file, _)| !file.starts_with("wasm:"));
    let calls = frames.iter().map(String::as_str).filter(is_call);
    calls.skip_while(|frame| !frame.starts_with("entry (")).collect()
}

/// Whether `calls` are the first of those in `trace`, or go on from its last. The line of the
/// innermost can be any, as it may not have made its call yet.
fn follows(calls: &[&str], trace: &str) -> bool {
    let trace: Vec<_> = trace.lines().collect();
    let function = |frame| parts(frame).map(|(name, file, _)| (name, file));
    match calls.split_last() {
        _ if calls.len() > trace.len() => calls.starts_with(&trace),
        Some((last, callers)) => {
            trace.starts_with(callers) && function(last) == function(trace[callers.len()])
        }
        None => true,
    }
}

fn check_samples(options: &str, flags: &str) {
    let scratch = with_addon();
    let time = milliseconds(1200);
    // The guest's C library has no name for the root of a thread.
    let (wrapper, clone) =
        if is_emulated() { ("env PAUSE=15000", "libc.so.6+*") } else { ("", "clone*") };
    let command = format!("{wrapper} ./node {flags} $W/node/chain.js {time}");
    let stacks = recorded(&scratch, &format!("{options} -- {command}"));
    let trace = scratch.read("main.txt");
    assert_eq!(trace, scratch.read("worker.txt"));
    let inside = mostly_complete(&stacks.with("entry* * throughBuiltins*"));
    let complete = inside.complete();
    let found = complete.0.iter().map(|(frames, weight)| (calls(frames), *weight));
    let wrong: Vec<_> = found.filter(|(calls, _)| !follows(calls, &trace)).collect();
    // Optimized code has a few instructions without a position, which take their neighbour's.
    let (count, all) = (wrong.iter().map(|(_, weight)| weight).sum::<u64>(), inside.total());
    assert!(count <= all / 100, "{count} of {all} are not\n{trace}\nbut {wrong:#?}");
    inside.assert_chain("spin*", BETWEEN);
    // TurboFan soon inlines it.
    assert!(inside.with("relay* wasm-function[2]*").total() > 0, "{inside}");
    for root in ["_start", clone] {
        assert!(
            inside.with(&format!("^ {root} * spin*")).total() > 0,
            "no thread starts at {root}"
        );
    }
}

#[test]
fn samples_with_every_compiler() {
    check_samples("", "");
}

#[test]
fn samples_in_the_interpreter() {
    check_samples("", "--interpreted-frames-native-stack --no-opt --no-maglev --no-sparkplug");
}

#[test]
fn samples_in_sparkplugs_code() {
    check_samples("", "--no-opt --no-maglev --always-sparkplug");
}

#[test]
fn samples_in_maglevs_code() {
    check_samples("", "--maglev --no-turbofan");
}

#[test]
fn samples_by_ptrace() {
    check_samples("--backend ptrace", "");
}

#[test]
fn samples_from_copies_of_the_stack() {
    check_samples("--backend perf", "");
}

#[track_caller]
fn assert_parked(scratch: &Scratch, stacks: &Folded) {
    let (parked, trace) = (stacks.with("park*"), scratch.read("main.txt"));
    assert_eq!(parked.complete().with(BETWEEN).0.len(), 2, "{stacks}");
    for (frames, _) in &parked.0 {
        assert_eq!(calls(frames).split_last().unwrap().1, trace.lines().collect::<Vec<_>>());
    }
}

#[test]
fn a_parked_process_its_waits_and_its_core() {
    let scratch = with_addon();
    let program = format!("./node $W/node/chain.js {} wait", milliseconds(500));
    let running = scratch.start(&program);
    running.until_asleep();
    assert_parked(&scratch, &dumped(&scratch, running.pid()));
    scratch
        .run(&format!("./unspool record --off-cpu -d 0.2s -p {} -o waits.folded", running.pid()));
    assert_parked(&scratch, &Folded::parse(&scratch.read("waits.folded")));
    drop(running);
    scratch.core_when_ready(&program);
    assert_parked(&scratch, &dumped(&scratch, "core"));
}
