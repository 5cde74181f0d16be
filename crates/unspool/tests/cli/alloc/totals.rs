//! Totals, against what the program is known to allocate and against heaptrack.

use unspool_testkit::Scratch;

use super::{EVERY, MIB, assert_exact, assert_mappings, assert_near, built, sums};
use crate::record::{RECORD, metric, save};

const ALLOCATORS: [&str; 3] = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"];

#[test]
fn every_function_is_counted_exactly() {
    let scratch = built("gcc");
    save(&scratch, &format!("{EVERY} ./sites exact"));
    assert_exact(&scratch, "glibc");
    assert_mappings(&scratch, "glibc");
}

#[test]
fn other_allocators_and_their_own_mappings_count_once() {
    let scratch = built("gcc");
    for allocator in ALLOCATORS {
        scratch.run(&format!("LD_PRELOAD={allocator} {RECORD} -o out.pb.gz {EVERY} ./sites exact"));
        assert_exact(&scratch, allocator);
    }
}

#[test]
fn musl_loads_the_shim_too() {
    let scratch = built("musl-gcc");
    let said = save(&scratch, &format!("{EVERY} ./sites exact"));
    assert_exact(&scratch, "musl");
    assert!(!said.contains("is probed"), "{said}");
}

#[test]
fn a_static_program_is_probed_from_its_first_call() {
    let scratch = built("gcc -static");
    let said = save(&scratch, &format!("{EVERY} ./sites exact"));
    assert_exact(&scratch, "a static program");
    assert_mappings(&scratch, "a static program");
    assert!(said.contains("sites is probed at every call of its allocator, which adds"), "{said}");
}

/// Each site has about 2,000 samples, so a tenth is over three standard errors for what it keeps.
#[test]
fn weights_are_unbiased_for_blocks_below_at_and_above_the_interval() {
    for compiler in ["gcc", "gcc -static"] {
        let (scratch, sites) = (built(compiler), ["small", "medium", "large"]);
        save(&scratch, "--alloc --alloc-interval 4K ./sites sizes");
        let all = |name| sums(&scratch, name, sites);
        all("alloc_space").into_iter().for_each(|bytes| assert_near(bytes, 8 * MIB, 11));
        all("inuse_space").into_iter().for_each(|bytes| assert_near(bytes, 4 * MIB, 15));
        for (objects, size) in all("alloc_objects").into_iter().zip([200, 4096, 65536]) {
            assert_near(objects, 8 * MIB / size, 11);
        }
    }
}

#[test]
fn the_peak_has_what_was_in_use_at_that_moment() {
    let (scratch, sites) = (built("gcc"), ["early", "spike", "late"]);
    let said = save(&scratch, "--alloc --alloc-interval 64K ./sites peak");
    assert_eq!(sums(&scratch, "peak_space", sites), [3 * MIB, 50 * MIB, 0]);
    assert_eq!(sums(&scratch, "inuse_space", sites), [3 * MIB, 0, 7 * MIB]);
    let first_site = |title| said.split_once(title).expect(&said).1.lines().nth(1).unwrap();
    assert!(first_site("in use at the end").contains("late (sites.c:"), "{said}");
    assert!(first_site("in use at the peak").contains("spike (sites.c:"), "{said}");
    assert!(first_site("MiB allocated").contains("50.00 MiB"), "{said}");
}

#[test]
fn threads_handlers_forks_and_execs_keep_their_own_blocks() {
    let scratch = built("gcc");
    let said = save(&scratch, "--alloc --alloc-interval 64K ./sites crowd");
    let sites = ["trade", "in_handler", "crowd early", "in_child", "main late"];
    assert_eq!(sums(&scratch, "inuse_space", sites), [0, 0, 3 * MIB, 20 * MIB, 28 * MIB], "{said}");
    assert_near(metric(&scratch, "alloc_space").with("trade").total(), 400_000_000, 8);
    // A program that has ended holds nothing.
    assert!(metric(&scratch, "peak_space").total() < 14 * MIB, "{said}");
}

#[test]
fn a_lost_free_is_not_a_leak() {
    let scratch = built("gcc");
    let said = save(&scratch, &format!("{EVERY} ./sites flood"));
    assert_eq!(sums(&scratch, "inuse_objects", ["victims"]), [100], "{said}");
    assert!(
        said.contains("900 frees were noticed late") && said.contains("munmap were lost"),
        "{said}"
    );
}

#[test]
fn a_real_program_has_the_totals_that_heaptrack_finds() {
    let scratch = Scratch::new();
    let work = "xz -T1 -3 -c $W/shapes.c $W/calls.c >/dev/null";
    let report = scratch.run(&format!(
        "heaptrack -o trace {work}; heaptrack_print -f trace.* -F peer --flamegraph-cost-type peak"
    ));
    let peer = unspool_testkit::Folded::parse(&scratch.read("peer"));
    scratch.run(&format!("{RECORD} -o out.pb.gz {EVERY} {work}"));
    assert_near(metric(&scratch, "peak_space").total(), peer.total(), 1);
    let calls = report.split_once("calls to allocation functions: ").expect(&report).1;
    assert_near(
        metric(&scratch, "alloc_objects").total(),
        calls.split(' ').next().unwrap().parse().unwrap(),
        10,
    );
}

#[test]
fn each_operator_counts_once_whoever_defines_it() {
    let scratch = Scratch::new();
    scratch.build("g++ -O2 $W/alloc/operators.cc -o operators");
    let sites = ["plain", "array", "aligned", "quiet"];
    for allocator in [""].into_iter().chain(ALLOCATORS) {
        // mimalloc's operator aborts where the others throw.
        let (argument, output) =
            if allocator.contains("mimalloc") { ("calm", "") } else { ("", "caught\n") };
        let line =
            format!("LD_PRELOAD={allocator} {RECORD} -o out.pb.gz {EVERY} ./operators {argument}");
        assert_eq!(scratch.run(&line), output);
        assert_eq!(sums(&scratch, "alloc_space", sites), [2000, 2000, 2560, 3000], "{allocator}");
        assert_eq!(sums(&scratch, "inuse_objects", sites), [6, 3, 3, 3], "{allocator}");
        assert_eq!(metric(&scratch, "alloc_space").with("operator*").total(), 0, "{allocator}");
    }
}

#[test]
fn a_grown_mapping_and_the_block_of_a_failed_realloc_are_in_use() {
    for flags in ["", "-static"] {
        let scratch = Scratch::new();
        scratch.build(&format!("gcc -O2 -g {flags} $W/alloc/resizes.c -o resizes"));
        let said = save(&scratch, "--alloc ./resizes");
        let sites = ["grown", "still_there", "freed_later"];
        assert_eq!(sums(&scratch, "inuse_space", sites), [256 * MIB, 64 * MIB, 0], "{said}");
        assert_eq!(sums(&scratch, "alloc_objects", sites), [2, 1, 1], "{said}");
        assert!(!said.contains("missing"), "{said}");
    }
}

#[test]
fn descendants_that_the_shim_does_not_reach_are_named() {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 $W/alloc/resizes.c -o seen; cp seen bare");
    scratch.build("gcc -O2 -static $W/alloc/resizes.c -o static");
    let said = save(&scratch, "--alloc sh -c './static; ./seen; env -i ./bare; true'");
    assert!(said.contains("allocations are missing from bare, static:"), "{said}");
}
