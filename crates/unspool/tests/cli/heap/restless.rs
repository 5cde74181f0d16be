//! Healthy processes that change while they are read.

use super::*;

fn restless() -> Scratch {
    built("gcc -O2 -pthread $W/heap/restless.c -o restless")
}

#[test]
fn a_busy_heap_is_never_called_corrupt() {
    let scratch = restless();
    for threads in [1, 2] {
        let running = scratch.start(&format!("nice ./restless churn {threads}"));
        for _ in 0..10 {
            let heap = json(&scratch, &format!("heap {}", running.pid()));
            let problems = list(&heap["problems"]);
            assert!(problems.iter().all(|it| it["kind"] == "inside-malloc"), "{problems:?}");
        }
    }
}

#[test]
fn damage_in_a_busy_heap_is_still_reported() {
    let scratch = built("gcc -w -pthread $W/heap/damage.c -o damage");
    let running = scratch.start("./damage overflow busy");
    let heap = json(&scratch, &format!("heap {}", running.pid()));
    assert!(list(&heap["problems"]).iter().any(|it| it["kind"] == "corrupt-chunk"), "{heap}");
}

#[test]
fn a_process_that_execs_has_not_exited() {
    let scratch = restless();
    let running = scratch.start("./restless exec");
    for _ in 0..8 {
        let output = scratch.try_run(&format!("./unspool heap {}", running.pid()));
        let message = String::from_utf8_lossy(&output.stderr);
        // On a slow machine, no reading fits between two calls.
        let is_true = ["keeps calling exec", "found no heap"].iter().any(|it| message.contains(it));
        assert!(output.status.success() || is_true, "{message}");
        assert!(!message.contains("corrupt"), "{message}");
    }
}

#[test]
fn data_that_looks_like_mmapped_chunks_is_not_listed() {
    let scratch = restless();
    let running = at_rest(&scratch, "./restless fakes");
    let listing = scratch.run(&format!("./unspool heap --list {}", running.pid()));
    let is_large = |row: &&str| row.split(' ').nth(1).unwrap().parse::<u64>().unwrap() >= 4000;
    let mut live: Vec<_> = scratch.read("live").lines().map(str::to_owned).collect();
    live.sort();
    assert_eq!(listing.lines().filter(is_large).collect::<Vec<_>>(), live);
}
