//! `unspool record --alloc`. These tests need root.

mod outputs;
mod programs;
mod running;
mod totals;

use unspool_testkit::Scratch;

use crate::record::metric;

const EVERY: &str = "--alloc --alloc-interval 1";
const MIB: u64 = 1 << 20;

fn built(compiler: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build(&format!(
        "{compiler} -O2 -g -fomit-frame-pointer -pthread $W/alloc/sites.c -o sites"
    ));
    scratch
}

/// The sum of a metric under each of `chains`, over the complete stacks.
#[track_caller]
fn sums<const N: usize>(scratch: &Scratch, name: &str, chains: [&str; N]) -> [u64; N] {
    let stacks = metric(scratch, name).complete();
    chains.map(|chain| stacks.with(chain).total())
}

/// Checks a recording of every allocation of `sites exact`.
#[track_caller]
fn assert_exact(scratch: &Scratch, what: &str) {
    let tens = [
        "by_malloc",
        "by_calloc",
        "by_memalign",
        "by_aligned_alloc",
        "by_posix_memalign",
        "by_large_malloc",
    ];
    let sizes = [100, 200, 300, 448, 500, 40 * MIB];
    for (name, each) in [("alloc_objects", [10; 6]), ("inuse_objects", [3; 6])] {
        assert_eq!(sums(scratch, name, tens), each, "{name} of {what}");
    }
    let others = ["first_size", "by_realloc", "failing"];
    for (name, count, rest) in
        [("alloc_space", 10, [1000, 6000, 0]), ("inuse_space", 3, [0, 5000, 0])]
    {
        assert_eq!(sums(scratch, name, tens), sizes.map(|size| size * count), "{name} of {what}");
        assert_eq!(sums(scratch, name, others), rest, "{name} of {what}");
    }
    let stacks = metric(scratch, "alloc_space").with("by_calloc");
    assert!(
        stacks.0.iter().all(|stack| stack.0.ends_with(&["exact".into(), "by_calloc".into()])),
        "{stacks}"
    );
}

#[track_caller]
fn assert_mappings(scratch: &Scratch, what: &str) {
    let (sites, units) =
        (["trimmed", "moved", "reserved"], |all: [u64; 3]| all.map(|count| count << 16));
    assert_eq!(sums(scratch, "alloc_space", sites), units([10, 52, 0]), "{what}");
    assert_eq!(sums(scratch, "inuse_space", sites), units([6, 50, 0]), "{what}");
}

#[track_caller]
fn assert_near(found: u64, truth: u64, percent: u64) {
    assert!(found.abs_diff(truth) * 100 <= truth * percent, "{found}, and truly {truth}");
}
