//! Snapshots of JVMs, live and in cores.

use std::collections::BTreeMap;

use serde_json::Value;
use unspool_testkit::{Running, Scratch, eventually, java};

use super::compiled;
use crate::{UNSPOOL, list};

const THREADS: [&str; 6] = [
    "main",
    "a compiled recursion with a long name",
    "deoptimized",
    "replaced on the stack",
    "reflected ☕",
    "blocked",
];
const OPTIONS: &str = "-Xmx64m -Xbatch -XX:+UnlockDiagnosticVMOptions -XX:+ShowHiddenFrames";

/// Each thread's calls, innermost first, as `name:line`. Zero stands for no line.
type Threads = BTreeMap<String, Vec<String>>;

fn by_jstack(scratch: &Scratch, pid: u32) -> Threads {
    let jstack =
        format!("$(dirname $(which {}))/jstack -J-D{{file,stdout}}.encoding=UTF-8", java());
    let text = scratch.run(&format!("LC_ALL=C.UTF-8 {jstack} {pid}"));
    let call = |row: &str| {
        let (name, place) = row.strip_prefix("\tat ")?.trim_end_matches(')').split_once('(')?;
        let (class, method) = name.rsplit_once('.')?;
        let class = class.split('/').next()?;
        let class = class.split_inclusive("$$Lambda").next()?;
        let line = place.rsplit(':').next()?.parse().unwrap_or(0);
        Some(format!("{class}.{method}:{line}"))
    };
    let thread = |block: &str| {
        let name = block.split('"').nth(1).filter(|name| THREADS.contains(name))?;
        Some((name.to_owned(), block.lines().filter_map(call).collect()))
    };
    text.split("\n\n").filter_map(thread).collect()
}

fn by_unspool(scratch: &Scratch, target: &str) -> Threads {
    let dump: Value =
        serde_json::from_str(&scratch.run(&format!("{UNSPOOL} dump --json {target}"))).unwrap();
    let thread = |thread: &Value| {
        let name = thread["name"].as_str().filter(|name| THREADS.contains(name))?;
        assert_eq!(thread["complete"], true, "{thread:#}");
        let calls = list(&thread["frames"]).iter().filter(|frame| frame["kind"] == "java");
        let call = |it: &Value| {
            format!("{}:{}", it["function"].as_str().unwrap(), it["line"].as_u64().unwrap_or(0))
        };
        Some((name.to_owned(), calls.map(call).collect()))
    };
    list(&dump["threads"]).iter().filter_map(thread).collect()
}

/// Starts the program, and returns it once a snapshot of it agrees with jstack.
fn agreeing(scratch: &Scratch, options: &str) -> (Running, Threads) {
    let running = scratch.start_with_cores(&format!("{} {OPTIONS} {options} Parked", java()));
    let is_parked = |threads: &Threads| threads["main"][0].contains("Unsafe.park");
    let truth =
        eventually("its sleep", || Some(by_jstack(scratch, running.pid())).filter(is_parked));
    assert_eq!(truth.len(), THREADS.len(), "{truth:#?}");
    assert_eq!(by_unspool(scratch, &running.pid().to_string()), truth, "{options}");
    (running, truth)
}

#[test]
fn a_process_and_its_core_agree_with_jstack() {
    let scratch = compiled("Parked");
    let (running, truth) = agreeing(&scratch, "-XX:+UseSerialGC");
    scratch.abort(running);
    assert_eq!(by_unspool(&scratch, "core"), truth);
}

#[test]
fn options_that_change_the_layouts_change_nothing() {
    let scratch = compiled("Parked");
    let ignored = "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockExperimentalVMOptions";
    for options in [
        "-XX:+UseZGC -XX:+ZGenerational -XX:-TieredCompilation -XX:CompileThreshold=500",
        "-XX:+UseG1GC -XX:+UseCompactObjectHeaders -XX:+PreserveFramePointer -Xshare:off",
    ] {
        agreeing(&scratch, &format!("{ignored} {options}"));
    }
}
