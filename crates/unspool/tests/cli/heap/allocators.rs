//! The allocators other than glibc's, against the program's own record and their own statistics.

use super::blocks::{assert_listed, census};
use super::damage::survives_damage;
use super::*;

fn names(heap: &Value) -> Vec<&str> {
    list(&heap["allocators"]).iter().map(|it| it["name"].as_str().unwrap()).collect()
}

fn kinds(heap: &Value) -> Vec<&str> {
    list(&heap["problems"]).iter().map(|it| it["kind"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_exact(scratch: &Scratch, name: &str, target: impl std::fmt::Display) {
    let heap = assert_listed(scratch, target);
    assert_eq!(names(&heap), [name]);
    let bytes = |part: &str| number(&heap["allocators"][0][part]["bytes"]);
    let own: u64 = scratch.read("allocated").trim().parse().unwrap();
    match name {
        "jemalloc" => assert_eq!(bytes("in_use") + bytes("cached"), own),
        "tcmalloc" => assert_eq!(bytes("in_use"), own),
        _ => {}
    }
    // The fields of version 1 stay, though they are glibc's.
    assert_eq!((number(&heap["mmapped"]["mapped"]), list(&heap["arenas"]).len()), (0, 0));
}

#[test]
fn each_block_is_listed_in_a_process_and_in_its_core() {
    let scratch = census("gcc");
    for (name, preload) in PRELOADED {
        let program = format!("{preload} ./census 20000");
        assert_exact(&scratch, name, at_rest(&scratch, &program).pid());
        scratch.core_when_ready(&program);
        assert_exact(&scratch, name, "core");
    }
}

#[test]
fn musl_is_read_shared_and_static() {
    for compiler in ["musl-gcc", "musl-gcc -static -s"] {
        let scratch = census(compiler);
        assert_exact(&scratch, "musl", at_rest(&scratch, "./census 20000").pid());
        scratch.core_when_ready("./census 20000");
        assert_exact(&scratch, "musl", "core");
    }
}

#[test]
fn jemalloc_can_be_linked_in_and_stripped() {
    let scratch = built("gcc -O2 -pthread -s $W/heap/census.c -o census -l:libjemalloc_pic.a -lm");
    assert_exact(&scratch, "jemalloc", at_rest(&scratch, "./census 8000").pid());
}

#[test]
fn options_change_nothing() {
    let scratch = census("gcc");
    let [jemalloc, tcmalloc, mimalloc] = PRELOADED;
    for ((name, preload), options) in [
        (jemalloc, "MALLOC_CONF=tcache:false,narenas:1"),
        (jemalloc, "MALLOC_CONF=tcache_max:1048576,retain:false"),
        (jemalloc, "MALLOC_CONF=prof:true,lg_prof_sample:16,dss:primary,tcache_max:64"),
        (jemalloc, "MALLOC_CONF=slab_sizes:1-4096:4"),
        (jemalloc, "MALLOC_CONF=slab_sizes:1-16384:3,tcache:false"),
        (jemalloc, "MALLOC_CONF=san_guard_small:1,san_guard_large:1,dss:primary"),
        (tcmalloc, "TCMALLOC_SKIP_SBRK=1 TCMALLOC_MAX_TOTAL_THREAD_CACHE_BYTES=100000"),
        (mimalloc, "MIMALLOC_RESERVE_OS_MEMORY=256M MIMALLOC_EAGER_COMMIT=0"),
    ] {
        let running = at_rest(&scratch, &format!("{preload} {options} ./census 8000"));
        let listing = scratch.run(&format!("./unspool heap --list {} 2>&1", running.pid()));
        let listed: std::collections::HashSet<_> = listing.lines().collect();
        let live = scratch.read("live");
        assert_eq!(live.lines().find(|row| !listed.contains(row)), None, "{name}, {options}");
        assert!(listed.len() < live.lines().count() + 100, "{options}: {}", listed.len());
        assert!(!listing.contains("warning"), "{options}: {listing:.500}");
    }
}

#[test]
fn leaks_and_types_are_found_in_each() {
    let scratch = built("g++ -pthread -s $W/heap/objects.cc -o objects");
    for (name, preload) in PRELOADED {
        let running = at_rest(&scratch, &format!("{preload} ./objects"));
        let heap = json(&scratch, &format!("heap {}", running.pid()));
        let count = |name| {
            list(&heap["types"])
                .iter()
                .find(|it| it["name"] == name)
                .map(|it| number(&it["blocks"]))
        };
        assert_eq!(["zoo::Lion", "zoo::Cage<long>"].map(count), [Some(100), Some(200)], "{name}");
        let leaks = json(&scratch, &format!("heap --leaks {}", running.pid()));
        // tcmalloc loses one object of its own when it starts.
        let planted = list(&leaks["leaks"]).iter().filter(|it| it["type"] != "MallocExtension");
        assert_eq!(planted.map(|it| number(&it["blocks"])).sum::<u64>(), 14, "{name}: {leaks}");
    }
}

fn misuse(compiler: &str) -> Scratch {
    built(&format!("{compiler} -w $W/heap/misuse.c -o misuse"))
}

/// The list of blocks of `program`, which must have the sound ones.
#[track_caller]
fn listing(scratch: &Scratch, program: &str) -> Value {
    let running = at_rest(scratch, program);
    let heap = json(scratch, &format!("heap --list {}", running.pid()));
    for sound in scratch.read("sound").lines() {
        assert!(list(&heap["blocks"]).iter().any(|it| it["address"] == sound), "{program}: {heap}");
    }
    heap
}

#[test]
fn one_process_can_have_several() {
    let scratch = misuse("gcc");
    for (program, expected) in [
        ("./misuse beside libmimalloc.so.2 mi_malloc", ["mimalloc", "glibc"]),
        ("./misuse beside libtcmalloc_minimal.so.4 tc_malloc", ["tcmalloc", "glibc"]),
        (
            &format!("{} ./misuse beside libmimalloc.so.2 mi_malloc", PRELOADED[0].1),
            ["jemalloc", "mimalloc"],
        ),
    ] {
        assert_eq!(kinds(&listing(&scratch, program)), [""; 0], "{program}");
        let running = at_rest(&scratch, program);
        assert_eq!(names(&json(&scratch, &format!("heap {}", running.pid()))), expected);
    }
    assert_eq!(kinds(&listing(&scratch, "./misuse copy")), ["other-allocator"]);
}

#[test]
fn damage_is_reported_and_the_rest_is_listed() {
    let scratch = misuse("gcc");
    for (_, preload) in &PRELOADED[1..] {
        for (how, kind) in [("write", "corrupt-list"), ("loop", "looping-list")] {
            let program = format!("{preload} ./misuse {how}");
            assert_eq!(kinds(&listing(&scratch, &program)), [kind], "{program}");
        }
    }
    assert_eq!(kinds(&listing(&misuse("musl-gcc"), "./misuse overflow")), ["corrupt-chunk"]);
}

#[test]
fn a_build_that_is_not_known_is_refused_by_name() {
    let scratch = misuse("gcc");
    let running = at_rest(&scratch, "env LD_PRELOAD=libtcmalloc_minimal_debug.so.4 ./misuse none");
    refused(&scratch, &format!("heap {}", running.pid()), "the debugging build of tcmalloc");
}

#[test]
fn cores_with_random_damage_never_crash_a_walk() {
    let scratch = misuse("gcc");
    scratch.build("musl-gcc -static -w $W/heap/misuse.c -o musl");
    let programs = PRELOADED.map(|(_, preload)| format!("{preload} ./misuse none"));
    for program in programs.iter().map(String::as_str).chain(["./musl none"]) {
        scratch.core_when_ready(program);
        survives_damage(&scratch, &["heap --list", "heap --leaks --json"], 8);
    }
}
