//! Heaps that mislead: stale links, threads that are gone, fibers, and holes in a core.

use std::collections::BTreeSet;

use super::*;

fn traps(flags: &str) -> Scratch {
    built(&format!("gcc -pthread {flags} $W/heap/traps.c -o traps"))
}

fn recorded(scratch: &Scratch, name: &str) -> BTreeSet<String> {
    scratch.read(name).lines().map(str::to_owned).collect()
}

fn texts<'a>(values: impl Iterator<Item = &'a Value>) -> BTreeSet<String> {
    values.map(|value| value.as_str().unwrap().to_owned()).collect()
}

fn leaked(report: &Value) -> BTreeSet<String> {
    texts(list(&report["leaks"]).iter().flat_map(|leak| list(&leak["addresses"])))
}

fn listed(report: &Value) -> BTreeSet<String> {
    texts(list(&report["blocks"]).iter().map(|block| &block["address"]))
}

#[test]
fn stale_links_hide_no_leaks_and_real_pointers_like_them_make_none() {
    // In a heap at a low address, a number such as a count of cycles can look like a pointer.
    for (flags, by_chance) in [("-pie", 0), ("-no-pie", 3)] {
        let scratch = traps(flags);
        let running = at_rest(&scratch, "./traps links");
        let report = json(&scratch, &format!("heap --leaks {}", running.pid()));
        let (found, lost) = (leaked(&report), recorded(&scratch, "lost"));
        assert_eq!(Vec::from_iter(found.difference(&lost)), [""; 0], "{flags}");
        let hidden = Vec::from_iter(lost.difference(&found));
        assert!(hidden.len() <= by_chance, "{flags}: {hidden:?}");
        assert!((30..60).contains(&number(&report["leaks"][0]["doubtful"])), "{report}");
    }
}

#[test]
fn the_tcache_of_a_thread_that_is_gone_is_neither_used_nor_leaked() {
    for how in ["fork", "exit"] {
        let scratch = traps("");
        let _running = at_rest(&scratch, &format!("./traps {how}"));
        let pid = scratch.read("pid");
        let blocks = listed(&json(&scratch, &format!("heap --list {pid}")));
        assert!(blocks.is_disjoint(&recorded(&scratch, "freed")), "{how}");
        assert_eq!(json(&scratch, &format!("heap {pid}"))["tcache"]["blocks"], 7, "{how}");
        assert_eq!(leaked(&json(&scratch, &format!("heap --leaks {pid}"))), [].into(), "{how}");
    }
}

#[test]
fn a_filled_bin_is_not_taken_for_the_end_of_the_main_arena() {
    for flags in ["", "-static"] {
        let scratch = traps(flags);
        // One size for each of the highest bins.
        for kib in [50, 80, 110, 140, 200, 300, 600, 3000] {
            scratch.write("live", "");
            let running = at_rest(&scratch, &format!("./traps bin {}", kib << 10));
            let report = json(&scratch, &format!("heap --list {}", running.pid()));
            assert!(list(&report["problems"]).is_empty(), "{kib} {flags}: {}", report["problems"]);
            assert!(listed(&report).is_superset(&recorded(&scratch, "live")), "{kib} {flags}");
        }
    }
}

#[test]
fn the_caches_that_a_fork_leaves_without_threads_are_not_in_use() {
    for (name, preload) in &PRELOADED[..2] {
        let scratch = traps("");
        let _running = at_rest(&scratch, &format!("{preload} ./traps orphans"));
        let report = json(&scratch, &format!("heap --list {}", scratch.read("pid")));
        let freed = recorded(&scratch, "freed");
        assert!(freed.len() >= 7 && listed(&report).is_disjoint(&freed), "{name}: {report}");
    }
}

#[test]
fn calls_that_wait_below_a_fiber_or_a_handler_keep_their_blocks() {
    let scratch = traps("");
    let running = at_rest(&scratch, "./traps fibers");
    assert_eq!(leaked(&json(&scratch, &format!("heap --leaks {}", running.pid()))), [].into());
}

#[test]
fn a_walk_goes_on_past_what_a_core_leaves_out() {
    for writer in ["kernel", "gdb"] {
        let scratch = traps("");
        if writer == "gdb" {
            let running = at_rest(&scratch, "./traps holes");
            scratch
                .run(&format!("gdb -nx -batch -readnever -p {} -ex 'gcore core'", running.pid()));
        } else {
            scratch.core_when_ready("./traps holes");
        }
        let report = json(&scratch, "heap --list core");
        let kinds = Vec::from_iter(list(&report["problems"]).iter().map(|p| &p["kind"]));
        assert_eq!(kinds, ["unreadable"; 2], "{writer}: {}", report["problems"]);
        assert!(listed(&report).is_superset(&recorded(&scratch, "live")), "{writer}");
        let warnings = scratch.run("./unspool heap --leaks core 2>&1 >/dev/null");
        assert!(warnings.contains("count as leaked"), "{writer}: {warnings}");
    }
}
