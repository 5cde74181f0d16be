//! CPython's frames in `record` and `dump`, against its own `traceback` module.

use std::collections::BTreeSet;

use serde_json::Value;
use unspool_testkit::{Scratch, environment};

const DEBIAN: &str = "/usr/bin/python3";
/// In place of a version, the one that the lab replaces with each of the others.
const NEWEST: &str = "";

fn prepared() -> Scratch {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 -shared -fPIC $W/python/bridge.c -o bridge.so");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_unspool"), scratch.path("unspool")).unwrap();
    scratch
}

fn conda(version: &str, file: &str) -> String {
    environment(format!("python-{version}").trim_end_matches('-')).join(file).display().to_string()
}

/// A command that runs a copy of this version, which takes far less time to name.
fn without_debug_information(scratch: &Scratch, version: &str) -> String {
    scratch.build(&format!("strip -g {} -o python", conda(version, "bin/python3")));
    format!("env PYTHONHOME={} ./python", conda(version, ""))
}

/// Each thread's stack in folded form, without its weight.
fn dumped(scratch: &Scratch, target: impl std::fmt::Display) -> Vec<String> {
    let text = scratch.run(&format!("./unspool dump --json {target}"));
    let dump: Value = serde_json::from_str(&text).unwrap();
    let name = |frame: &Value| {
        let function = frame["function"].as_str().unwrap_or("?");
        match frame["file"].as_str().filter(|_| frame["kind"] == "python") {
            Some(file) => format!("{function} ({file}:{})", frame["line"]),
            None => function.to_owned(),
        }
    };
    let fold = |thread: &Value| {
        let reason = thread["reason"].as_str().map(|reason| format!("[incomplete: {reason}]"));
        let frames = thread["frames"].as_array().unwrap().iter().rev().map(name);
        reason.into_iter().chain(frames).collect::<Vec<_>>().join(";")
    };
    dump["threads"].as_array().unwrap().iter().map(fold).collect()
}

fn recorded(scratch: &Scratch, command: &str) -> Vec<String> {
    let text = scratch.run(&format!("./unspool record -F 499 --format folded -o - {command}"));
    text.lines().map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect()
}

fn is_python(frame: &str) -> bool {
    frame.ends_with(')') && frame.contains(" (")
}

/// Checks the stacks that end in the workload's leaf against those that it wrote down.
#[track_caller]
fn assert_as_traceback(scratch: &Scratch, stacks: &[String]) {
    let mut found = BTreeSet::new();
    for stack in stacks {
        let frames: Vec<_> = stack.split(';').collect();
        // On a busy machine, a function that is soon freed can go before its name is read.
        let is_gone = frames[0] == "[incomplete: script-gone]" && stack.contains("reused_memory");
        if !frames.contains(&"rest") || is_gone {
            continue;
        }
        assert!(!stack.starts_with("[incomplete"), "{stack}");
        found.insert(frames.iter().copied().filter(|f| is_python(f)).collect::<Vec<_>>().join(";"));

        // A stripped file has no name for the cold part of the evaluation loop.
        let runs_python =
            |f: &str| f.starts_with("_PyEval_EvalFrameDefault") || f.contains(['?', '+']);
        for pair in frames.windows(2).filter(|pair| is_python(pair[1]) && !is_python(pair[0])) {
            assert!(runs_python(pair[0]), "{pair:?} in {stack}");
        }
        let position = |name| frames.iter().position(|frame| frame.starts_with(name));
        if position("callback (").is_some() {
            assert!(
                ["callback (", "bridge", "leaf (", "rest"].map(position).is_sorted(),
                "{stack}"
            );
        }
    }
    let written = scratch.read("expected.txt");
    let due = written.lines().filter(|&line| !line.contains("made_") || found.contains(line));
    assert_eq!(found, due.map(str::to_owned).collect());
}

fn check(scratch: &Scratch, python: &str) {
    let waiting = format!("{python} $W/python/stacks.py wait");
    let running = scratch.start(&waiting);
    assert_as_traceback(scratch, &dumped(scratch, running.pid()));
    drop(running);
    scratch.core_when_ready(&waiting);
    assert_as_traceback(scratch, &dumped(scratch, "core"));
    let stacks = recorded(scratch, &format!("{python} $W/python/stacks.py spin"));
    assert!(stacks.iter().any(|stack| stack.contains("made_")), "no generated function has a name");
    assert_as_traceback(scratch, &stacks);
}

#[test]
fn the_newest_release() {
    let scratch = prepared();
    check(&scratch, &without_debug_information(&scratch, NEWEST));
}

/// Each call then passes through generated code, which before 3.14 keeps no frame pointer on x86-64.
#[test]
fn trampolines_for_perf_are_crossed() {
    for version in ["3.12", NEWEST] {
        let scratch = prepared();
        check(&scratch, &format!("{} -X perf", without_debug_information(&scratch, version)));
    }
}

#[test]
fn debians_own_which_is_stripped() {
    check(&prepared(), DEBIAN);
}

/// In 3.10 only the native frames say where Python's go, so the cold part must be found.
#[test]
fn a_stripped_library_that_is_split_and_mapped_twice() {
    let scratch = prepared();
    let library = conda("3.10", "lib/libpython3.10.so");
    assert!(scratch.run(&format!("nm {library}")).contains("_PyEval_EvalFrameDefault.cold"));
    scratch.build(&format!("gcc $W/python/embed.c -o embed && strip {library} -o renamed.so"));
    check(&scratch, &format!("env PYTHONHOME={} ./embed ./renamed.so", conda("3.10", "")));
}

#[test]
fn calls_inlined_into_the_loop_do_not_come_between_it_and_its_frames() {
    let (scratch, python) = (prepared(), conda("3.9", "bin/python3"));
    let running = scratch.start(&format!("{python} $W/python/stacks.py wait"));
    assert_as_traceback(&scratch, &dumped(&scratch, running.pid()));
    let stacks = recorded(&scratch, &format!("{python} $W/python/oddities.py forks"));
    assert!(resting(&stacks).any(|stack| stack.contains("_PyEval_EvalFrameDefault;forks (")));
}

fn resting(stacks: &[String]) -> impl Iterator<Item = &String> {
    let mut resting =
        stacks.iter().filter(|stack| stack.split(';').any(|f| f == "rest")).peekable();
    assert!(resting.peek().is_some(), "{stacks:#?}");
    resting
}

/// The names of a stack's Python functions, after its reason if it has one.
fn functions(stack: &str) -> String {
    let shown = stack.split(';').filter(|f| is_python(f) || f.starts_with("[incomplete"));
    shown.map(|frame| frame.split(" (").next().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_forked_child_has_its_frames() {
    let stacks = recorded(&prepared(), &format!("{DEBIAN} $W/python/oddities.py forks"));
    let found: BTreeSet<_> = resting(&stacks).map(|stack| functions(stack)).collect();
    assert!(found.contains("<module> forks child"), "{found:?}");
    assert!(
        found.iter().all(|f| f.ends_with("child") || f.starts_with("[incomplete")),
        "{found:?}"
    );
}

#[test]
fn an_exception_thrown_through_generators_keeps_their_callers_or_says_so() {
    let whole = "<module> throws receives passes_on catches";
    let cut = "[incomplete: script-not-read] passes_on catches";
    for (version, expected) in [("3.9", cut), ("3.10", whole), ("3.12", whole), (NEWEST, whole)] {
        let scratch = prepared();
        let python = without_debug_information(&scratch, version);
        let stacks = recorded(&scratch, &format!("{python} $W/python/oddities.py throws"));
        for stack in resting(&stacks) {
            assert_eq!(functions(stack), expected, "{version}: {stack}");
            let position = |name| stack.find(name).unwrap_or_else(|| panic!("{name}: {stack}"));
            if version == "3.10" {
                let order = [";throws (", "gen_throw", ";receives (", ";catches (", "ffi_call"];
                assert!(order.map(position).is_sorted(), "{stack}");
            }
        }
    }
}

#[test]
fn threads_that_slept_before_a_recording_have_their_frames() {
    for version in ["3.10", "3.12", NEWEST] {
        let scratch = prepared();
        let python = without_debug_information(&scratch, version);
        let running = scratch.start(&format!("{python} $W/python/stacks.py wait"));
        running.until_asleep();
        assert_as_traceback(
            &scratch,
            &recorded(&scratch, &format!("--wall -d 0.1 -p {}", running.pid())),
        );
    }
}

#[test]
fn a_subinterpreter_continues_its_callers_stack() {
    let scratch = prepared();
    let running = scratch.start(&format!("{DEBIAN} $W/python/oddities.py subinterpreter"));
    running.until_asleep();
    let found = functions(&dumped(&scratch, running.pid())[0]);
    assert_eq!(found, "<module> subinterpreter <module> inside");
}

#[test]
fn a_recursion_beyond_the_limit_keeps_its_inner_frames() {
    let scratch = prepared();
    let python = without_debug_information(&scratch, "3.12");
    let stacks = recorded(&scratch, &format!("{python} $W/python/oddities.py deep"));
    let expected = format!("[incomplete: too-deep]{}", " deep".repeat(2048));
    assert!(resting(&stacks).any(|stack| functions(stack) == expected), "{stacks:?}");
}

#[test]
fn damaged_frames_end_the_reading_with_a_reason() {
    let scratch = prepared();
    let python = without_debug_information(&scratch, "3.12");
    for damage in ["wild", "cycle"] {
        let running = scratch.start(&format!("{python} $W/python/oddities.py {damage}"));
        running.until_asleep();
        let stack = &dumped(&scratch, running.pid())[0];
        assert_eq!(functions(stack), "[incomplete: bad-script-frame] damaged", "{damage}");
        assert!(stack.contains(";main;") || stack.contains(";Py_BytesMain;"), "{stack}");
    }
}

#[test]
fn an_unknown_version_gives_native_frames_and_one_warning() {
    let scratch = prepared();
    let mut file = std::fs::read(DEBIAN).unwrap();
    let elf = unspool_binary::Elf::open(DEBIAN).unwrap();
    let version = elf.bytes_at(elf.find_symbol("Py_Version").unwrap().address()).unwrap();
    file[version.as_ptr().addr() - elf.bytes().as_ptr().addr() + 2] = 99;
    scratch.run(&format!("cp {DEBIAN} python"));
    scratch.write("python", file);
    let stacks =
        recorded(&scratch, "env PYTHONHOME=/usr ./python $W/python/oddities.py forks 2> log");
    assert!(resting(&stacks).all(|stack| functions(stack) == "[incomplete: unsupported-runtime]"));
    assert_eq!(scratch.read("log").matches("Python 3.99 is not supported").count(), 1);
}
