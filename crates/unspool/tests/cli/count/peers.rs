//! Callgrind is the oracle, and its own reader reads the files.

use std::collections::{BTreeMap, BTreeSet};

use unspool_testkit::{Scratch, environment};

use super::{Graph, THEIRS, built, count};

/// Both profiles of `command`: unspool's, and Callgrind's. Their totals agree to one part in `parts`.
fn both(scratch: &Scratch, variables: &str, command: &str, parts: u64) -> (Graph, Graph) {
    let callgrind = format!("{THEIRS} -q --compress-pos=no --callgrind-out-file=theirs");
    scratch.run(&format!("{variables} {callgrind} {command}"));
    scratch.run(&format!("{variables} ./unspool count -o callgrind.out {command}"));
    let [ours, theirs] = ["callgrind.out", "theirs"].map(|file| Graph::parse(&scratch.read(file)));
    assert!(
        ours.total.abs_diff(theirs.total) * parts < theirs.total,
        "{} {}",
        ours.total,
        theirs.total
    );
    (ours, theirs)
}

/// The calls to each function that `is_compared` picks.
fn calls(
    graph: &Graph,
    is_compared: impl Fn(&str, &str) -> bool,
) -> BTreeMap<&(String, String), u64> {
    let edges = graph.edges.iter().filter(|((caller, callee), _)| is_compared(caller, callee));
    edges.map(|(edge, (calls, _))| (edge, *calls)).collect()
}

#[test]
fn c_counts_as_under_callgrind_and_the_same_twice() {
    let scratch = built("gcc -O2 -g -static $W/count/flow.c -o flow");
    let (ours, theirs) = both(&scratch, "", "./flow tail", 1000);
    // Callgrind takes the loop at the start of `work` for recursion.
    let own = ["main", "even", "odd", "after"];
    let is_own = |caller: &str, callee: &str| own.contains(&caller) && own.contains(&callee);
    assert_eq!(calls(&ours, is_own), calls(&theirs, is_own));
    let lines = |graph: &Graph| {
        let lines =
            graph.lines.iter().filter(|((it, _), _)| ["even", "odd", "after"].contains(&&**it));
        lines.map(|(line, cost)| (line.clone(), *cost)).collect::<Vec<_>>()
    };
    assert!(lines(&ours).len() >= 4);
    assert_eq!(lines(&ours), lines(&theirs));
    assert_eq!(ours.inclusive("after"), theirs.inclusive("after"));
    assert_eq!(count(&scratch, "./flow tail").graph, ours);
}

#[test]
fn rust_counts_as_under_callgrind() {
    let scratch =
        built("rustc -O -C target-feature=+crt-static -C strip=debuginfo $W/count/collections.rs");
    let (ours, theirs) = both(&scratch, "", "./collections", 1000);
    let is_rust = |caller: &str, callee: &str| caller.contains("::") && callee.contains("::");
    // The two demanglers spell some names differently.
    let sorted = |graph| {
        let mut counts: Vec<_> = calls(graph, is_rust).into_values().collect();
        counts.sort_unstable();
        counts
    };
    assert!(sorted(&ours).len() > 20);
    assert_eq!(sorted(&ours), sorted(&theirs));
}

#[test]
fn cpython_counts_as_under_callgrind() {
    let scratch = built("true");
    scratch.write("loop.py", "def f(x): return str(x * 3)\nfor i in range(20000): f(i)\n");
    let python = format!("{}/bin/python3 -S loop.py", environment("python-3.12").display());
    // Callgrind adds to LD_PRELOAD, and Python allocates nothing for a variable that is empty.
    let variables = "env -i PATH=/usr/bin:/bin PYTHONHASHSEED=0 LD_PRELOAD=libc.so.6";
    // What Python itself runs depends on where its objects lie, which differs between the tools.
    let (ours, theirs) = both(&scratch, variables, &python, 100);
    // Callgrind misses a conditional jump into a cold part, so each joins its function here.
    let joined = |graph: &Graph| {
        let mut joined = BTreeMap::<_, u64>::new();
        for (edge, count) in calls(graph, |_, callee| callee.contains("Py")) {
            let [caller, callee] = [&edge.0, &edge.1].map(|it| it.replace(".cold", ""));
            *joined.entry((caller, callee)).or_default() += count;
        }
        joined.retain(|(caller, callee), _| caller != callee);
        joined.into_iter().collect::<BTreeSet<_>>()
    };
    let (ours, theirs) = (joined(&ours), joined(&theirs));
    assert!(ours.len() > 2000, "{}", ours.len());
    // Python's caches hash addresses, and those differ between the tools.
    let differing = Vec::from_iter(ours.symmetric_difference(&theirs));
    assert!(differing.len() * 100 < ours.len(), "{differing:?}");
    assert!(differing.iter().all(|(_, count)| *count < 20_000), "{differing:?}");
}

#[test]
fn callgrind_annotate_reads_it() {
    let scratch = built("gcc -O2 -g -static $W/count/flow.c -o flow");
    let graph = count(&scratch, "./flow recursion").graph;
    let report = scratch.run("callgrind_annotate --inclusive=yes callgrind.out 2>&1 | tr -d ,");
    let cost_of = |end: &str| {
        let line =
            report.lines().find(|line| line.contains(end)).unwrap_or_else(|| panic!("{report}"));
        line.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    assert_eq!(cost_of("PROGRAM TOTALS"), graph.total);
    assert_eq!(cost_of("flow.c:ping "), graph.inclusive("ping"));
    assert!(!report.contains("WARNING") && !report.contains("uninitialized"), "{report}");
}
