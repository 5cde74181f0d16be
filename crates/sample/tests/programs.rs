//! The BPF programs against the kernel's verifier. `cargo xtask test` runs this on Linux 6.1 too.
//!
//! A debug build wastes two calls of depth and 128 bytes of stack in the walker's loop, so a load
//! also shows that the walker has that much room to grow.

use std::time::Duration;

use unspool_binary::DebugSearch;
use unspool_runtimes::Set;
use unspool_sample::{Backend, Counted, Options, Report, Trigger, open, verify_programs};
use unspool_testkit::{Scratch, eventually};

/// A tenth of what a kernel allows.
const MOST_INSTRUCTIONS: u32 = 100_000;

/// Options that leave out no program, and as little as possible of each.
fn everything() -> Options {
    let count = |name| Trigger::Count { what: Counted::find(name).unwrap(), period: None };
    let events = vec![
        Trigger::Allocations { interval: 1 << 19 },
        count("page-faults"),
        count("sched:sched_switch"),
        count("uprobe:/proc/self/exe:main"),
        Trigger::Timer { period: Duration::from_millis(1), is_measured: true },
        Trigger::Waits { shortest: Duration::from_millis(1) },
        Trigger::Wakers,
        Trigger::Probes { purpose: "load them" },
    ];
    Options { events, labels: true, ..Options::default() }
}

#[test]
fn every_program_loads_and_an_absent_runtime_is_not_verified() {
    // A refusal's reason is in the verifier's log.
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_test_writer().init();
    let walker = |runtimes| {
        let counts = verify_programs(&everything(), runtimes).unwrap();
        assert!(counts.iter().all(|(_, it)| (1..MOST_INSTRUCTIONS).contains(it)), "{counts:?}");
        counts.iter().find(|(name, _)| name == "on_timer").unwrap().1
    };
    let [none, first, all] = [Set::default(), Set::ALWAYS_LOADED, Set::ALL].map(walker);
    assert!(none + 1000 < first && first <= all + 100, "{none} {first} {all}");
}

#[test]
fn a_wider_walker_takes_over_while_samples_are_taken() {
    let options = Options { runtimes: Set::default(), ..Options::at(99) };
    let (scratch, mut sampler) =
        (Scratch::new(), open(Backend::Bpf, &options, &DebugSearch::default()).unwrap());
    let busy = scratch.command("exec timeout 120 /usr/bin/python3 -c 'while True: pass'");
    let child = sampler.launch(busy, true).unwrap();
    let name = eventually("a Python frame", || {
        let mut name = None;
        sampler.wait(Duration::from_millis(100), &[]);
        sampler.collect(&mut |report| {
            if let Report::Sample(sample) = report {
                name = name.take().or(sample.user.scripts.last().map(|it| it.1.function.clone()));
            }
        });
        name.filter(|name| &**name == "<module>")
    });
    scratch.run(&format!("kill {}", child.id()));
    assert_eq!((&*name, child.wait_with_output().unwrap().status.success()), ("<module>", false));
}
