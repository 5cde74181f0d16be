//! Every kind of call, with the JIT and without.

use unspool_testkit::{Folded, PHP_TRACING, Scratch};

use super::{Stacks, WITHOUT_BPF, assert_complete, parts, prepared, spending};

/// The native frames that lie between PHP's on the way to the deepest call.
const BETWEEN: &str = "execute_ex Shop\\in_fiber* Generator->send * zend_generator_resume execute_ex \
    Shop\\consumer* * zend_generator_resume Shop\\outer* Shop\\middle* Shop\\inner* * zend_call_function \
    execute_ex ArrayIterator@anonymous->current* require* eval* Shop\\called_back* array_map * \
    zend_call_function array_map * zend_call_function execute_ex * zend_call_function execute_ex \
    Shop\\Guard->__destruct* Shop\\unwound* * execute_ex Shop\\Guard->__destruct* Shop\\matched*";

/// Whether `calls` are the first of those in `trace`. The innermost can be at any line, and can
/// have called a function that never leads to the workload's leaf.
fn follows(calls: &[String], trace: &[&str]) -> bool {
    let ends = ["tell", "Shop\\park", "Shop\\milliseconds", "Shop\\thrower", "Shop\\guarded"];
    let is_end = |frame: &String| {
        ends.iter().any(|end| frame.starts_with(end))
            || ["->__construct", "->getIterator"].iter().any(|end| frame.contains(end))
    };
    let mut calls = &calls[..calls.iter().position(is_end).unwrap_or(calls.len())];
    while let Some((_, callers)) = calls.split_last().filter(|(it, _)| parts(it).1.is_none()) {
        calls = callers;
    }
    calls.split_last().is_none_or(|(last, callers)| {
        trace.get(callers.len()).is_some_and(|due| parts(due).0 == parts(last).0)
            && callers == &trace[..callers.len()]
    })
}

/// Checks each complete stack against the backtraces that the workload wrote.
#[track_caller]
pub fn assert_as_backtrace(scratch: &Scratch, stacks: &Stacks) {
    let traces = scratch.read("traces");
    let traces: Vec<Vec<_>> = traces.lines().map(|trace| trace.split(';').collect()).collect();
    for (calls, _) in stacks.php.with("Shop\\*").complete().0 {
        // A generator's function is called once to make it.
        let is_made = |name| calls.last().is_some_and(|last: &String| last.starts_with(name));
        let makes = ["Shop\\consumer", "Shop\\outer", "Shop\\middle", "Shop\\inner"].map(is_made);
        let is_right = |trace: &Vec<_>| {
            follows(&calls, trace)
                || makes.contains(&true) && follows(&calls[..calls.len() - 1], trace)
        };
        assert!(traces.iter().any(is_right), "{calls:#?} is in no trace");
    }
    let deepest = stacks.all.with("Shop\\descend*").complete();
    assert!(deepest.total() > 0 && deepest.with(BETWEEN).total() == deepest.total(), "{deepest}");
}

/// The lines at which the workload's leaf was seen, when it had its loop to run.
fn lines_of_leaf(stacks: &Stacks) -> impl Fn(u32) -> u64 {
    let deepest = stacks.php.with("Shop\\descend* Shop\\leaf*").0;
    let at = |(calls, _): &&(Vec<String>, u64), line| parts(calls.last().unwrap()).1 == Some(line);
    move |line| deepest.iter().filter(|stack| at(stack, line)).map(|stack| stack.1).sum()
}

fn check_samples(options: &str, flags: &str) {
    let scratch = prepared();
    let command = format!("{options} -- {} ./php {flags} $W/php/chain.php", spending(1000));
    let stacks = Stacks::recorded(&scratch, &command);
    assert_complete(&stacks.php.with("Shop\\descend*"), 98);
    assert_complete(&stacks.php.with("Shop\\entry*"), 90);
    assert_as_backtrace(&scratch, &stacks);

    // The VM last stored its position two lines above the loop. The JIT's code has no lines.
    let line = scratch.run("sed -n '/the loop$/=' $W/php/chain.php").trim().parse().unwrap();
    let at = lines_of_leaf(&stacks);
    let (right, stale) = (at(if flags.is_empty() { line } else { 0 }), at(line - 2));
    assert!(right >= 10 && stale <= 3 + right / 10, "{right} and {stale}:\n{}", stacks.php);
}

#[test]
fn samples_in_the_interpreter() {
    check_samples("", "");
}

#[test]
fn samples_in_traces() {
    check_samples("", PHP_TRACING);
}

#[test]
fn samples_in_compiled_functions() {
    check_samples("", &PHP_TRACING.replace("tracing", "function"));
}

#[test]
fn samples_by_ptrace() {
    check_samples("--backend ptrace", PHP_TRACING);
}

#[test]
fn perf_says_what_it_lacks_and_hands_over_to_ptrace() {
    let scratch = prepared();
    let command = format!("-- {} ./php {PHP_TRACING} $W/php/chain.php", spending(700));
    let record = |start: &str, options: &str| {
        scratch.run(&format!("{start} ./unspool record -F 999 -o out.folded {options} {command}"));
        Folded::parse(&scratch.read("out.folded"))
    };
    let stacks = record("", "--backend perf");
    assert_eq!(stacks.with("execute_ex").complete().total(), 0, "{stacks}");
    assert!(stacks.incomplete("script-not-read").with("execute_ex").total() > 30, "{stacks}");

    let stacks = record(WITHOUT_BPF, "");
    assert!(stacks.complete().with("Shop\\descend*").total() > 0, "{stacks}");
}

#[test]
fn regular_expressions_keep_their_callers() {
    let scratch = prepared();
    let command = format!("-- {} ./php {PHP_TRACING} $W/php/regex.php", spending(600));
    let stacks = Stacks::recorded(&scratch, &command).all;
    stacks.assert_chain("long_runs*", "^ _start * execute_ex {main}* long_runs*");
    assert_complete(&stacks.with("short_runs*"), 98);
    assert!(stacks.with("preg_match_all * pcre2_jit_match_8 [unknown]*").total() > 10, "{stacks}");
}

/// Their hashes differ by as little as their lines do.
#[test]
fn functions_that_are_nearly_alike_keep_their_own_names() {
    let scratch = prepared();
    let define =
        |name| format!("function {name}() {{ for ($i = 0; $i < 1500000; $i++); }} {name}();\n");
    scratch.write(
        "alike.php",
        format!("<?php\n{}usleep(500000);", ('a'..='z').map(define).collect::<String>()),
    );
    let stacks = Stacks::recorded(&scratch, "-- ./php alike.php").php.complete();
    let running =
        stacks.0.iter().filter_map(|(calls, _)| Some((calls.get(1)?, parts(&calls[0]).1?)));
    let right = |(call, line): (&String, u32)| {
        call == "usleep" || u32::from(call.as_bytes()[0] - b'a') + 2 == line
    };
    assert!(running.clone().count() >= 4 && running.clone().all(right), "{stacks}");
}

#[test]
fn allocations_have_their_callers() {
    let scratch = prepared();
    scratch.write(
        "grow.php",
        "<?php\nfunction grow() {\n  return str_repeat('x', 8 << 20);\n}\n
        for ($i = 0; $i < 40; $i++) { grow(); usleep(15000); }",
    );
    scratch.run("./unspool record --alloc -o out.pb.gz -- env USE_ZEND_ALLOC=0 ./php grow.php");
    let report = "./unspool report out.pb.gz --metric alloc_space --show php --format folded -o -";
    let stacks = Folded::parse(&scratch.run(report));
    let grown = stacks.complete().with("{main}* grow* str_repeat");
    assert!(grown.total() > stacks.total() / 2, "{stacks}");
    assert!(grown.0.iter().all(|(calls, _)| parts(&calls[1]).1 == Some(3)), "{grown}");
}

#[track_caller]
pub fn assert_parked(scratch: &Scratch, stacks: &Stacks) {
    assert_as_backtrace(scratch, stacks);
    let (parked, all) =
        (stacks.php.with("Shop\\leaf* Shop\\park* sleep"), stacks.all.with("execute_ex"));
    assert!(parked.total() > 0 && parked.complete().total() == all.total(), "{}", stacks.all);
}

#[test]
fn a_parked_process_its_waits_and_its_core() {
    let scratch = prepared();
    let program = format!("{} WAIT=1 ./php {PHP_TRACING} $W/php/chain.php", spending(200));
    let running = scratch.start_with_cores(&program);
    running.until_asleep();
    for command in ["dump", "record --off-cpu -d 0.2s -p"] {
        assert_parked(&scratch, &Stacks::of(&scratch, &format!("{command} {}", running.pid())));
    }
    scratch.abort(running);
    assert_parked(&scratch, &Stacks::of(&scratch, "dump core"));
}
