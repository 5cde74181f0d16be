//! Heaps that are corrupt, or in the middle of a change.

use std::collections::BTreeSet;

use unspool_testkit::fuzz_factor;

use super::*;

const BUILD: &str = "gcc -w -pthread $W/heap/damage.c -o damage";

#[test]
fn damage_is_reported_with_its_address_and_other_arenas_are_walked() {
    let scratch = built(BUILD);
    for (how, kind) in [
        ("none", None),
        ("overflow", Some("corrupt-chunk")),
        ("zeros", Some("corrupt-chunk")),
        ("top", Some("corrupt-chunk")),
        ("byte-zero", Some("corrupt-chunk")),
        ("byte-cached", Some("corrupt-chunk")),
        ("byte-free", Some("corrupt-arena")),
        ("byte-top", Some("corrupt-chunk")),
        ("byte-thread", Some("corrupt-chunk")),
        ("tcache-loop", Some("looping-list")),
        ("tcache-link", Some("corrupt-list")),
        ("fastbin-loop", Some("looping-list")),
        ("bin-loop", Some("corrupt-list")),
        ("ring", Some("corrupt-arena")),
        ("mmapped", Some("mmapped-mismatch")),
        ("locked", Some("inside-malloc")),
    ] {
        let running = at_rest(&scratch, &format!("./damage {how}"));
        let addresses = scratch.read("addresses");
        let (damaged, sound) = addresses.trim().split_once(' ').unwrap();
        let heap = json(&scratch, &format!("heap --list {} 2>warnings", running.pid()));
        let problems = list(&heap["problems"]);
        let kinds: Vec<_> = problems.iter().filter_map(|p| p["kind"].as_str()).collect();
        assert_eq!(kinds, Vec::from_iter(kind), "{how}: {problems:?}");
        assert_eq!(scratch.read("warnings").matches("warning: ").count(), kinds.len(), "{how}");
        if damaged != "(nil)" {
            assert_eq!(problems[0]["address"], damaged, "{how}");
        }
        assert!(list(&heap["blocks"]).iter().any(|block| block["address"] == sound), "{how}");
    }
}

#[test]
fn a_thread_is_seen_inside_malloc_without_a_lock() {
    let scratch = built(BUILD);
    let running = scratch.start("./damage busy");
    // Nearly all of its time is spent there.
    let is_caught = || {
        let heap = json(&scratch, &format!("heap {}", running.pid()));
        list(&heap["problems"]).iter().any(|problem| problem["kind"] == "inside-malloc")
    };
    assert!((0..100).any(|_| is_caught()));
}

#[test]
fn a_core_with_random_damage_never_crashes_the_walk() {
    let scratch = built(BUILD);
    scratch.core_when_ready("./damage none");
    survives_damage(&scratch, &["heap", "heap --leaks"], 30);
}

#[test]
fn damaged_objects_never_crash_the_search_for_types() {
    let scratch = built("g++ -w -pthread $W/heap/objects.cc -o objects");
    scratch.core_when_ready("./objects");
    survives_damage(&scratch, &["heap --list", "heap --leaks --json"], 16);
}

/// Runs `commands` in turn on `core`, each time with other words of it overwritten.
pub fn survives_damage(scratch: &Scratch, commands: &[&str], rounds: usize) {
    let sound = std::fs::read(scratch.path("core")).unwrap();
    let words = sound.as_chunks::<8>().0;
    let used: Vec<_> = (2048..words.len()).filter(|&at| words[at] != [0; 8]).collect();
    let core = std::fs::File::options().write(true).open(scratch.path("core")).unwrap();
    let put = |at: usize, word: [u8; 8]| {
        std::os::unix::fs::FileExt::write_all_at(&core, &word, 8 * at as u64).unwrap();
    };
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize
    };
    let mut results = BTreeSet::new();
    for (round, command) in
        commands.iter().cycle().take(rounds * fuzz_factor() as usize).enumerate()
    {
        let places: Vec<_> = (0..used.len() / 60).map(|_| used[random() % used.len()]).collect();
        for &at in &places {
            let flipped = u64::from_le_bytes(words[at]) ^ 1 << (random() % 64);
            let other = words[used[random() % used.len()]];
            put(at, [[0; 8], [0xff; 8], other, flipped.to_le_bytes()][random() % 4]);
        }
        let output = scratch.try_run(&format!("timeout 120 ./unspool {command} core"));
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(0 | 2)), "{command}, round {round}: {errors}");
        results.insert(output.stdout);
        places.into_iter().for_each(|at| put(at, words[at]));
    }
    assert!(results.len() > commands.len(), "the damage never reached anything that is read");
}
