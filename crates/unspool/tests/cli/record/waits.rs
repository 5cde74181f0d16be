//! `--off-cpu` and `--wall`, against the times that the program measures for itself.

use unspool_testkit::{Folded, Scratch};

use super::{RECORD, built, record};

/// A recording, and all that the program and unspool printed.
fn run(scratch: &Scratch, rest: &str) -> (Folded, String) {
    let said = scratch.run(&format!("{RECORD} -o out.folded {rest} 2>&1"));
    (Folded::parse(&scratch.read("out.folded")), said)
}

fn own_time(said: &str, name: &str) -> u64 {
    let line = said.lines().find_map(|line| line.strip_prefix(&format!("{name} ")));
    line.expect(said).parse().unwrap()
}

#[track_caller]
fn assert_near(found: u64, truth: u64, samples: &Folded) {
    assert!(found.abs_diff(truth) < truth / 10, "{found} µs, and truly {truth}:\n{samples}");
}

#[test]
fn many_short_sleeps_and_a_long_one_get_their_true_time() {
    let (samples, said) = run(&built("gcc", "waits"), "--off-cpu ./waits naps 400");
    for name in ["short_naps", "long_nap"] {
        let found = samples.with(&format!("^ _start * main {name} nap")).total();
        assert_near(found, own_time(&said, name), &samples);
    }
    assert!(samples.with("long_nap * do_nanosleep_[k]").total() >= 390_000, "{samples}");
    assert_eq!(samples.with("__schedule_[k]").total(), 0, "{samples}");
    assert!(said.contains(" asleep, "), "{said}");
}

#[test]
fn a_contended_mutex_and_a_pipe() {
    let (samples, said) = run(&built("gcc", "waits"), "--off-cpu ./waits blocked 300");
    for (name, kernel) in [("take_lock", "futex_wait*"), ("read_pipe", "vfs_read_[k]")] {
        let found = samples.complete().with(&format!("waiter {name} * {kernel}")).total();
        assert_near(found, own_time(&said, name), &samples);
    }
}

#[test]
fn waiting_for_a_cpu_is_not_sleep() {
    let samples = record(&built("gcc", "waits"), "--off-cpu ./waits rivals 200").with("spin");
    let runnable = samples.with("[runnable]").total();
    assert!(runnable > 100_000 && runnable > samples.total() / 10 * 9, "{samples}");
}

#[test]
fn a_wait_that_spans_the_whole_recording() {
    let scratch = built("gcc", "waits");
    let target = scratch.start("./waits parked 0");
    target.until_asleep();
    let (samples, said) = run(&scratch, &format!("--off-cpu -d 1 -p {}", target.pid()));
    let seconds = said.split_once(" s, ").and_then(|(start, _)| start.rsplit(' ').next());
    let duration = (seconds.expect(&said).parse::<f64>().unwrap() * 1e6) as u64;
    assert_near(
        samples.with("^ _start * main read_pipe * vfs_read_[k]").total(),
        duration,
        &samples,
    );
}

#[test]
fn min_block_leaves_out_short_waits_and_says_how_much() {
    let scratch = built("gcc", "waits");
    let (samples, said) = run(&scratch, "--off-cpu --min-block 300ms ./waits naps 400");
    assert_near(
        samples.with("^ _start * main long_nap").total(),
        own_time(&said, "long_nap"),
        &samples,
    );
    assert!(
        samples.with("short_naps").0.is_empty() || samples.with("short_naps").total() >= 299_000
    );
    let note = said.lines().find(|line| line.starts_with("waits under 300")).expect(&said);
    assert!(!note.contains(", 0"), "{note}");
}

#[test]
fn min_block_holds_back_stacks_of_any_depth() {
    let scratch = built("gcc", "waits");
    for depth in [200, 1000, 3000] {
        let rest = format!("--off-cpu --min-block 300ms env DEPTH={depth} ./waits deep 400");
        let (samples, said) = run(&scratch, &rest);
        let chain = format!("^ _start * main {}long_nap", "descend ".repeat(depth + 1));
        assert_near(samples.with(&chain).total(), own_time(&said, "long_nap"), &samples);
        let sent = said.lines().find_map(|line| line.split_once(" sample")).expect(&said).0;
        assert!(sent.parse::<u32>().is_ok_and(|sent| sent < 500), "{said}");
    }
}

#[test]
fn min_block_keeps_the_stacks_of_waits_whose_rules_are_not_loaded_yet() {
    let (samples, _) =
        run(&built("gcc", "far_apart"), "--off-cpu --min-block 1ms ./far_apart 1 naps");
    let cut = samples.incomplete("short-copy").total();
    assert!(
        samples.with("^ _start * main f0333").total() > 0 && cut * 50 < samples.total(),
        "{samples}"
    );
}

#[test]
fn wall_time_adds_up_to_the_threads_life() {
    let (samples, said) = run(&built("gcc", "waits"), "--wall ./waits life 300");
    assert_near(samples.with("^ _start * main life").total(), own_time(&said, "life"), &samples);
    assert!(samples.with("life spin").total() > 270_000, "{samples}");
    assert!(said.contains(" running"), "{said}");
}

#[test]
fn wall_time_adds_up_for_a_thread_that_switches_all_the_time() {
    let scratch = built("gcc", "waits");
    // A reader that falls behind loses waits, and then has to say so.
    let (samples, said) = unspool_testkit::eventually("a recording that loses nothing", || {
        Some(run(&scratch, "--wall ./waits chatter 500")).filter(|it| it.1.contains(" s, 0 lost"))
    });
    assert_near(samples.with("main chatter").total(), own_time(&said, "chatter"), &samples);
    assert!(samples.with("echo read_pipe").total() > 0, "{samples}");
}

#[test]
fn a_wait_goes_on_into_the_stack_that_ended_it() {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 -pthread $W/causes/wakes.c -o wakes");
    let outside = "(until [ -e listening ]; do sleep 0.05; done; sleep 0.2; echo)";
    let said =
        scratch.run(&format!("{outside} | {RECORD} -o out.folded --off-cpu --wakers ./wakes 2>&1"));
    let folded = scratch
        .read("out.folded")
        .replace("[woken by]", "WOKEN")
        .replace("another process", "other");
    let samples = Folded::parse(&folded);
    for holder in ["slow_holder", "quick_holder"] {
        let found =
            samples.with(&format!("waiter take * WOKEN _start * main {holder} hold")).total();
        assert_near(found, own_time(&said, holder), &samples);
    }
    let sleeps = samples.with("hold * do_nanosleep_[k] WOKEN");
    assert!(sleeps.total() >= 780_000, "{samples}");
    assert_eq!(sleeps.with("WOKEN [interrupt]").total(), sleeps.total(), "{samples}");
    let outside = samples.with("listen * WOKEN [other]");
    assert!(outside.total() >= 150_000, "{samples}");
    let after = |frames: &[String]| {
        frames.iter().skip_while(|it| *it != "[other]").skip(1).all(|it| it.ends_with("_[k]"))
    };
    assert!(outside.0.iter().all(|(frames, _)| after(frames)), "{outside}");

    let rows: Vec<_> =
        said.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in ["a lock take", "time to pass hold", "read listen"] {
        assert!(rows.iter().any(|it| it.ends_with(row)), "{row}: {said}");
    }
}

#[test]
fn suspended_tasks_get_their_true_time_though_only_some_are_read() {
    let python = unspool_testkit::environment("python").join("bin/python3");
    for python in [python, "/usr/bin/python3".into()] {
        let command = format!("--wall --tasks {} $W/causes/requests.py 500", python.display());
        let (samples, said) = run(&Scratch::new(), &command);
        for step in ["slow", "quick"] {
            let (found, truth) = (
                samples.with(&format!("^ request* {step}* sleep*")).total(),
                own_time(&said, step),
            );
            assert!(
                found.abs_diff(truth) < truth / 3,
                "{step}: {found} µs, and truly {truth}:\n{samples}"
            );
        }
    }
}
