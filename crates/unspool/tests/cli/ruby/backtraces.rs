//! Every kind of call, against `caller_locations`.

use std::collections::BTreeSet;

use unspool_testkit::{Backtraces, Folded, Scratch, ruby};

use super::{calls, completed, milliseconds, prepared, recorded, script};

/// Before 3.4, Ruby's own backtraces have no classes to compare these with.
const WITH_CLASSES: [&str; 8] = [
    "Shop::Cart.open (",
    "Shop::Taxed#total (",
    "Shop::Helpers#helped (",
    "Shop::Helpers.shared (",
    "block (2 levels) in Shop::Cart.nested (",
    "Enumerable#sort_by;",
    ";alone (",
    ";anonymous (",
];

/// Checks that each stack in `rest` is one that it told of, and returns how many were not seen.
#[track_caller]
fn assert_as_told(scratch: &Scratch, stacks: &Folded) -> usize {
    let (told, complete) = (Backtraces::read(scratch), completed(stacks, "Object#settle*"));
    let mut seen = BTreeSet::new();
    for (frames, _) in &complete.0 {
        let calls = calls(frames);
        let calls = &calls[..calls.iter().position(|it| it.starts_with("Object#settle")).unwrap()];
        let same = told.all.iter().position(|it| it.len() == calls.len() && told.start(calls, it));
        seen.insert(same.unwrap_or_else(|| panic!("{calls:#?} is not in {:#?}", told.all)));
    }
    let all = complete.0.iter().map(|(frames, _)| frames.join(";")).collect::<Vec<_>>().join("\n");
    let ends_in_rest = |it: &&Vec<String>| it.last().unwrap().contains("rest (");
    let unseen = told.all.iter().filter(ends_in_rest).count() - seen.len();
    for name in WITH_CLASSES {
        assert!(unseen > 0 || all.contains(name), "no stack has {name}");
    }
    // The native frames between them are in their places. These are named in a stripped file too.
    let nested = complete.with("Shop::Cart.nested*");
    let between = "Hash#each_pair * rb_hash_foreach * block* String#gsub * rb_yield * block*";
    assert_eq!(nested.with(between).total(), nested.total(), "{nested}");
    unseen
}

fn check_samples(options: &str, flags: &str) -> Folded {
    let scratch = prepared();
    let program = script(flags, &format!("stacks.rb spin {}", milliseconds(25)));
    let stacks = recorded(&scratch, &format!("{options} -- {program}"));
    // On a busy machine, ptrace's samples come far apart.
    let (unseen, most) =
        (assert_as_told(&scratch, &stacks), if options.is_empty() { 12 } else { 22 });
    assert!(unseen <= most, "{unseen} kinds of call have no sample");
    stacks
}

/// The weight of the samples in `burn` whose line is its first, and of those whose line is its loop.
fn lines_in_burn(stacks: &Folded) -> [u64; 2] {
    let settled = stacks.with("Object#settle*");
    [":12)", ":14)"].map(|line| {
        let is_there = |frame: &str| frame.starts_with("Object#burn") && frame.ends_with(line);
        settled
            .0
            .iter()
            .filter(|(frames, _)| is_there(&frames[frames.len() - 1]))
            .map(|it| it.1)
            .sum()
    })
}

#[test]
fn samples_in_the_interpreter() {
    let [first, in_loop] = lines_in_burn(&check_samples("", ""));
    assert!(in_loop > 10 * first, "{first} and {in_loop}");
}

/// Compiled code does not say which line it is running, so its time goes to the method's first.
#[test]
fn samples_in_yjits_code() {
    let [first, in_loop] = lines_in_burn(&check_samples("", "--yjit --yjit-call-threshold=1"));
    let version = prepared().run(&format!("{} --yjit -v", ruby().display()));
    assert_eq!(first > 10 * in_loop, version.contains("+YJIT"), "{first} and {in_loop}");
}

#[test]
fn samples_by_ptrace() {
    check_samples("--backend ptrace", "--yjit");
}

/// Returns what `dump` prints.
#[track_caller]
fn assert_dumped(scratch: &Scratch, target: impl std::fmt::Display) -> String {
    scratch.run(&format!("./unspool dump {target} -o threads.folded"));
    let (stacks, told) =
        (Folded::parse(&scratch.read("threads.folded")), Backtraces::read(scratch));
    assert_eq!(stacks.complete().total(), stacks.total(), "{stacks}");
    assert_eq!(assert_as_told(scratch, &stacks), 0);

    let yielded = stacks.with("Array#sum block* Fiber.yield");
    let [(frames, 1)] = &yielded.0[..] else { panic!("{stacks}") };
    let calls = calls(frames);
    assert!(told.all.iter().any(|it| told.start(&calls[..calls.len() - 1], it)), "{calls:?}");
    // A thread that runs another fiber has suspended its own.
    assert_eq!(stacks.with("block* Fiber#resume").total(), 1, "{stacks}");
    scratch.run(&format!("./unspool dump {target}"))
}

#[test]
fn a_parked_process_its_waits_and_its_core() {
    let (scratch, program) = (prepared(), script("--yjit", "stacks.rb wait"));
    let running = scratch.start(&program);
    running.until_asleep();
    assert_dumped(&scratch, running.pid());
    scratch
        .run(&format!("./unspool record --off-cpu -d 0.2s -p {} -o waits.folded", running.pid()));
    assert_eq!(assert_as_told(&scratch, &Folded::parse(&scratch.read("waits.folded"))), 0);
    drop(running);
    scratch.core_when_ready(&program);
    assert!(assert_dumped(&scratch, "core").contains("\"a name too long for the kernel\""));
}

/// Before 3.3 there is no such scheduler, and the variable does nothing.
#[test]
fn threads_that_share_the_kernels() {
    let scratch = prepared();
    let program = |arguments| format!("env RUBY_MN_THREADS=1 {}", script("--yjit", arguments));
    let spin = format!("stacks.rb spin {}", milliseconds(25));
    let stacks = recorded(&scratch, &program(&spin));
    assert_as_told(&scratch, &stacks);

    let running = scratch.start(&program("stacks.rb wait"));
    running.until_asleep();
    scratch.run(&format!("./unspool dump {} -o threads.folded", running.pid()));
    let stacks = Folded::parse(&scratch.read("threads.folded"));
    let (told, settled) = (Backtraces::read(&scratch), stacks.complete().with("Object#settle*"));
    for backtrace in told.all.iter().filter(|it| it.last().unwrap().contains("rest (")) {
        let has_it = |(frames, _): &(Vec<String>, u64)| {
            calls(frames).get(..backtrace.len()).is_some_and(|calls| told.start(calls, backtrace))
        };
        assert!(settled.0.iter().any(has_it), "{backtrace:?} is not in\n{stacks}");
    }
}
