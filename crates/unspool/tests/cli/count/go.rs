//! Goroutines, and the runtime's other stacks.

use std::collections::{HashMap, HashSet};

use unspool_testkit::{Scratch, environment};

use super::{Counted, built, count};

const FIB_CALLS: u64 = 4 * 21891;

fn go(package: &str, command: &str) -> Scratch {
    built(&format!("out=$PWD; cd $W/count/{package} && {command} -buildvcs=false -o $out/prog"))
}

#[track_caller]
fn check_fib(counted: &Counted) {
    assert_eq!(counted.graph.callers("main.fib"), [("main.fib", FIB_CALLS - 4), ("main.job", 4)]);
}

/// The pairs of functions that the code joins by a direct call or jump, and the functions that have
/// an indirect one. Names are without the suffix that tells a wrapper from its function.
fn edges_in_code(listing: &str) -> (HashSet<(String, String)>, HashSet<String>) {
    let (mut direct, mut indirect, mut function) = (HashSet::new(), HashSet::new(), "");
    for line in listing.lines() {
        let target = line.split_once(" <").map(|(_, name)| name.trim_end_matches(['>', ':']));
        let target = target.map(|name| plain(name.split("+0x").next().unwrap()));
        let mnemonic = line.split_whitespace().nth(1).unwrap_or_default();
        let is_branch = mnemonic.starts_with('j')
            || mnemonic.starts_with("b.")
            || ["call", "b", "bl", "br", "blr", "cbz", "cbnz", "tbz", "tbnz"].contains(&mnemonic);
        match target {
            Some(name) if line.ends_with(">:") => function = name,
            Some(name) if is_branch && !line.contains(" *") => {
                direct.insert((function.to_owned(), name.to_owned()));
            }
            _ if is_branch => drop(indirect.insert(function.to_owned())),
            _ => {}
        }
    }
    (direct, indirect)
}

fn plain(name: &str) -> &str {
    name.trim_end_matches(".abi0")
}

/// The functions in the profile that have called themselves, by way of others or not.
fn recursive(counted: &Counted) -> Vec<&str> {
    let mut free = HashMap::<&str, bool>::new();
    for ((_, callee), (_, inclusive)) in &counted.graph.edges {
        *free.entry(callee).or_default() |= *inclusive == 0;
    }
    free.into_iter().filter(|&(_, is_free)| is_free).map(|(function, _)| function).collect()
}

#[test]
fn every_switch_of_stacks_is_followed() {
    let scratch = go("switches", "go build");
    let counted = count(&scratch, "./prog").clean();
    let graph = &counted.graph;
    check_fib(&counted);

    // The stack grows, a nil pointer panics, and the 500 calls above the recovery go on.
    assert_eq!(graph.callers("main.dive"), [("main.dive", 1000), ("main.sleeper", 1)]);
    assert_eq!(graph.callers("main.mark"), [("main.dive", 500)]);
    assert_eq!(graph.callers("main.wait"), [("main.sleeper", 1)]);
    let growth = counted.paths_to("main.dive", "runtime.copystack");
    assert!(
        growth.iter().any(|path| path.starts_with("main.dive;runtime.morestack")),
        "{growth:?}"
    );
    // It sleeps through millions of instructions, and none is its own.
    assert!(graph.inclusive("main.wait") < 20_000, "{}", graph.inclusive("main.wait"));
    for path in counted.paths.keys().filter(|path| path.iter().any(|it| it == "runtime.schedule")) {
        assert!(!path.iter().any(|function| function.starts_with("main.")), "{path:?}");
    }
    // A preemption interrupts, as a signal does.
    let preempted = |path: &&Vec<String>| path.iter().any(|it| plain(it) == "runtime.asyncPreempt");
    let mut preemptions = counted.paths.keys().filter(preempted).peekable();
    assert!(preemptions.peek().is_some());
    assert!(preemptions.all(|path| plain(&path[0]) == "runtime.asyncPreempt"));
    for function in ["runtime.gcDrain", "runtime.gcBgMarkWorker", "runtime.schedule", "main.job"] {
        assert!(
            graph.inclusive(function) > 0 && !recursive(&counted).contains(&function),
            "{function}"
        );
    }

    scratch.build("objdump -d --no-show-raw-insn prog > listing");
    let (direct, indirect) = edges_in_code(&scratch.read("listing"));
    let mut proven = 0;
    for (caller, callee) in graph.edges.keys() {
        let edge = (plain(caller).to_owned(), plain(callee).to_owned());
        let is_forged = edge.0 == "main.dive" && edge.1.starts_with("runtime.sigpanic");
        proven += usize::from(direct.contains(&edge));
        assert!(direct.contains(&edge) || indirect.contains(&edge.0) || is_forged, "{edge:?}");
    }
    assert!(proven * 10 > graph.edges.len() * 9, "{proven} of {}", graph.edges.len());
}

#[test]
fn a_stripped_program_counts_the_same() {
    let scratch = go("jobs", "go build -ldflags='-s -w' -buildmode=pie");
    let counted = count(&scratch, "./prog").clean();
    check_fib(&counted);
    assert!(counted.graph.lines.contains_key(&("main.fib".to_owned(), 17)));
}

#[test]
fn old_versions_count_the_same() {
    for version in ["go-1.18", "go-1.20"] {
        let go = environment(version).join("bin/go");
        let scratch = built(&format!("{} build -o prog $W/count/jobs/main.go", go.display()));
        check_fib(&count(&scratch, "./prog").clean());
    }
}

#[test]
fn calls_from_c_nest() {
    let counted = count(&go("callbacks", "CGO_ENABLED=1 CC=gcc go build"), "./prog").clean();
    let shown = ["c_thread", "main.crossing", "c_outer", "goInner", "main.grow", "c_after"];
    let mut paths: Vec<_> = (counted.paths.keys())
        .filter(|path| shown[4..].contains(&path.last().unwrap().as_str()))
        .map(|path| {
            path.iter().filter(|it| shown.contains(&it.as_str())).cloned().collect::<Vec<_>>()
        })
        .map(|path| path.join(";"))
        .collect();
    paths.sort();
    let expected = ["c_thread", "main.crossing"]
        .map(|root| ["c_after", "goInner;main.grow"].map(|leaf| format!("{root};c_outer;{leaf}")));
    assert_eq!(paths, expected.concat());
    assert_eq!(counted.graph.calls("main.grow", "main.grow"), 3 * 1000 + 3 * 2000);
    assert_eq!(counted.graph.callers("main.after"), [("main.main", 1)]);
}

#[test]
fn collection_is_toggled_by_goroutine() {
    let counted =
        count(&go("switches", "go build"), "--toggle-collect main.sleeper ./prog").clean();
    assert_eq!(counted.graph.total, counted.graph.inclusive("main.sleeper"));
    assert_eq!(counted.graph.callers("main.mark"), [("main.dive", 500)]);
    assert!(!counted.graph.own.contains_key("main.fib"));
}

#[test]
fn an_unknown_runtime_is_reported() {
    let scratch = go("jobs", "go build");
    scratch.build("sed -i 's/runtime\\.mcall/runtime.xcall/g' prog");
    let counted = scratch.try_run("./unspool count -o callgrind.out ./prog");
    let warning = "has a Go runtime without runtime.mcall";
    assert!(String::from_utf8_lossy(&counted.stderr).contains(warning));
    assert!(scratch.read("callgrind.out").contains(warning));
}

#[test]
fn goroutines_that_change_threads_lose_nothing() {
    let scratch = go("switches", "go build");
    let options = "--separate-threads=yes --combine-dumps=yes --cache-sim=yes";
    let graph = count(&scratch, &format!("{options} ./prog")).clean().graph;
    assert!(scratch.read("callgrind.out").contains("\nthread: 2\n"));
    assert!(graph.inclusive("main.job") > graph.own["main.fib"]);
    assert!(graph.inclusive("main.wait") < 20_000, "{}", graph.inclusive("main.wait"));
}
