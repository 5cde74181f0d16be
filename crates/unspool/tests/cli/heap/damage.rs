//! Heaps that are corrupt, or in the middle of a change.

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
    for round in 0..30 {
        let places: Vec<_> = (0..used.len() / 60).map(|_| used[random() % used.len()]).collect();
        for &at in &places {
            put(at, [[0; 8], [0xff; 8], words[used[random() % used.len()]]][random() % 3]);
        }
        let view = ["", "--leaks"][round % 2];
        let output = scratch.try_run(&format!("timeout 120 ./unspool heap {view} core"));
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(0 | 2)), "round {round}: {errors}");
        places.into_iter().for_each(|at| put(at, words[at]));
    }
}
