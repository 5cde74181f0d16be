//! Damaged cores and programs, taken through the whole of a dump.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use unspool_dump::{Snapshot, Stopping};
use unspool_target::{FileSearch, Target};
use unspool_testkit::{Scratch, fuzz_factor};

/// The window that zstd may ask for is the largest allocation that any input can choose.
const MAX_ALLOCATION: usize = 300 << 20;
static LARGEST: AtomicUsize = AtomicUsize::new(0);

struct Watched;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.fetch_max(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

fn crashed() -> Scratch {
    let scratch = Scratch::new();
    // Linked statically, a dump reads nothing but the two files that are damaged.
    scratch.build("gcc -O2 -g -static $W/crashes/handler_aborts.c -o program");
    scratch.crash("./program");
    scratch
}

/// Whether the core gave a complete stack.
fn dump(scratch: &Scratch, core: &str) -> bool {
    let input = File::open(scratch.path(core)).unwrap();
    let Ok(mut target) = Target::from_core(input, FileSearch::default()) else { return false };
    let snapshot = Snapshot::take(&mut target, Stopping::Never, false).unwrap();
    snapshot.write_text(&mut std::io::sink(), true).unwrap();
    snapshot.write_json(&mut std::io::sink()).unwrap();
    snapshot.to_profile();
    snapshot.threads[0].incomplete.is_none()
}

/// Overwrites words of `victim` at some of `places`, sometimes cuts it short, and dumps `core`.
fn survives(scratch: &Scratch, victim: &str, places: &[usize], core: &str, cases: u32) {
    assert!(dump(scratch, core), "the sound files give no complete stack");
    let sound = std::fs::read(scratch.path(victim)).unwrap();
    let edges = select(vec![0, 1, 0xffff, 0x3fff_f000, u32::MAX.into(), 1 << 63, u64::MAX]);
    let edit = (any::<Index>(), prop_oneof![edges, any::<u64>()], select(vec![1, 4, 8]));
    let damage = (prop::collection::vec(edit, 1..12), prop::option::weighted(0.2, any::<Index>()));
    let config = Config {
        cases: cases * fuzz_factor(),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let spoiled = AtomicUsize::new(0);
    let result = TestRunner::new(config).run(&damage, |(edits, cut)| {
        let mut bytes = sound.clone();
        for (place, value, width) in edits {
            let rest = bytes[*place.get(places)..].iter_mut().take(width);
            rest.zip(u64::to_le_bytes(value)).for_each(|(byte, new)| *byte = new);
        }
        bytes.truncate(cut.map_or(bytes.len(), |cut| *cut.get(places)));
        scratch.write(victim, bytes);
        spoiled.fetch_add(usize::from(!dump(scratch, core)), Relaxed);
        prop_assert!(LARGEST.load(Relaxed) <= MAX_ALLOCATION);
        Ok(())
    });
    result.unwrap();
    assert!(spoiled.into_inner() > 0, "the damage never reached anything that is read");
}

/// The offsets of the words in `name` that are not zero, within `range`.
fn words(
    scratch: &Scratch,
    name: &str,
    range: impl Fn(usize) -> std::ops::Range<usize>,
) -> Vec<usize> {
    let bytes = std::fs::read(scratch.path(name)).unwrap();
    range(bytes.len())
        .step_by(4)
        .filter(|&at| bytes[at..].iter().take(4).any(|&byte| byte != 0))
        .collect()
}

#[test]
fn a_core_with_damaged_headers_and_notes() {
    let scratch = crashed();
    survives(&scratch, "core", &(0..2400).step_by(4).collect::<Vec<_>>(), "core", 150);
}

#[test]
fn a_core_with_damaged_memory() {
    let scratch = crashed();
    survives(&scratch, "core", &words(&scratch, "core", |length| 4096..length), "core", 40);
}

#[test]
fn a_damaged_program() {
    let scratch = crashed();
    let mut places = words(&scratch, "program", |_| 0..1024);
    places.extend(words(&scratch, "program", |length| length - 2400..length));
    places.extend(words(&scratch, "program", |length| length / 2..length).iter().step_by(128));
    survives(&scratch, "program", &places, "core", 60);
}

#[test]
fn damaged_compression() {
    let scratch = crashed();
    for tool in ["zstd", "lz4", "xz -1", "gzip"] {
        scratch.run(&format!("{tool} -c < core > packed"));
        let mut places = words(&scratch, "packed", |length| 0..length);
        places.extend((4..24).cycle().take(places.len() / 8));
        survives(&scratch, "packed", &places, "packed", 15);
    }
}
