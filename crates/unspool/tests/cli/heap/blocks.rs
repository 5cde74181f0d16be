//! Every block and every total, against what the program itself recorded.

use std::collections::HashSet;

use super::*;

pub fn census(compiler: &str) -> Scratch {
    built(&format!("{compiler} -O2 -pthread $W/heap/census.c -o census"))
}

/// Checks the list of blocks, and returns the summary.
#[track_caller]
pub fn assert_listed(scratch: &Scratch, target: impl std::fmt::Display) -> Value {
    let listing = scratch.run(&format!("./unspool heap --list {target}"));
    let listed: HashSet<&str> = listing.lines().collect();
    let addresses: HashSet<&str> = listed.iter().filter_map(|row| row.split(' ').next()).collect();
    let (live, freed) = (scratch.read("live"), scratch.read("freed"));
    let missed: Vec<_> = live.lines().filter(|row| !listed.contains(row)).take(5).collect();
    let stale: Vec<_> = freed.lines().filter(|at| addresses.contains(at)).take(5).collect();
    assert_eq!((missed, stale), (vec![], vec![]), "missed, and freed but listed");
    // The C library has a few blocks of its own.
    assert!(listed.len() <= live.lines().count() + 20, "{} are listed", listed.len());

    let heap = json(scratch, &format!("heap {target}"));
    assert_eq!(list(&heap["problems"]), [] as [Value; 0]);
    assert_eq!(number(&heap["in_use"]["blocks"]), listed.len() as u64);
    heap
}

#[track_caller]
fn assert_exact(scratch: &Scratch, target: impl std::fmt::Display) {
    let heap = assert_listed(scratch, target);
    let of = |part: &str, figure: &str| number(&heap[part][figure]);
    // glibc counts each arena's top as a free chunk.
    let ours = [
        number(&heap["system"]),
        of("free", "blocks") + list(&heap["arenas"]).len() as u64,
        of("fastbins", "blocks"),
        of("fastbins", "bytes"),
        of("free", "bytes") + of("fastbins", "bytes") + number(&heap["top"]),
        of("mmapped", "blocks"),
        of("mmapped", "mapped"),
    ];
    assert_eq!(ours.map(|figure| figure.to_string()).join(" "), scratch.read("totals").trim());
}

#[test]
fn a_process_and_its_core_agree_with_mallinfo2() {
    let scratch = census("gcc");
    let running = at_rest(&scratch, "./census 20000");
    assert_exact(&scratch, running.pid());
    scratch.core_when_ready("./census 20000");
    assert_exact(&scratch, "core");
}

#[test]
fn a_static_stripped_program_needs_no_symbols() {
    let scratch = census("gcc -static -s");
    // A static C library allocates for each folder on the path that cargo sets.
    assert_exact(&scratch, at_rest(&scratch, "env -u LD_LIBRARY_PATH ./census 20000").pid());
}

#[test]
fn the_main_arena_can_be_in_pieces() {
    let scratch = census("gcc");
    for mode in ["sbrk", "nobrk"] {
        assert_exact(&scratch, at_rest(&scratch, &format!("./census 60000 {mode}")).pid());
    }
}

#[test]
fn tunables_change_nothing() {
    let scratch = census("gcc");
    let tunables = "tcache_count=0 tcache_count=900 tcache_max=64 arena_max=1 mmap_max=0 top_pad=0 \
                    mmap_threshold=0 mmap_threshold=512 mxfast=0 mxfast=160 perturb=165 hugetlb=1";
    for tunable in tunables.split_whitespace() {
        let program = format!("env GLIBC_TUNABLES=glibc.malloc.{tunable} ./census 8000");
        assert_exact(&scratch, at_rest(&scratch, &program).pid());
    }
}

#[test]
fn the_summary_accounts_for_the_resident_size() {
    let scratch = census("gcc");
    let running = at_rest(&scratch, "./census 20000");
    let pid = running.pid();
    let heap = json(&scratch, &format!("heap {pid}"));
    let parts = ["arenas", "mmapped", "stacks", "files", "other"];
    let parts = parts.map(|part| number(&heap["resident"][part]));
    let kernel = scratch.run(&format!("awk '/^Rss:/ {{ print $2 }}' /proc/{pid}/smaps_rollup"));
    assert_eq!(parts.iter().sum::<u64>(), kernel.trim().parse::<u64>().unwrap() << 10);
    assert!(parts.iter().all(|&part| part > 0) && parts[0] > 2 << 20, "{parts:?}");

    let text = scratch.run(&format!("./unspool heap {pid} 2>&1"));
    for part in ["held the process still for", "free, pinned", "Resident", "(main)", "Size up to"] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}
