//! CPython's frames in `record` and `dump`, against its own `traceback` module.

use std::collections::BTreeSet;

use serde_json::Value;
use unspool_testkit::{Scratch, environment};

const DEBIAN: &str = "/usr/bin/python3";

fn prepared() -> Scratch {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 -shared -fPIC $W/python/bridge.c -o bridge.so");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_unspool"), scratch.path("unspool")).unwrap();
    scratch
}

fn conda(version: &str, file: &str) -> String {
    environment(&format!("python-{version}")).join(file).display().to_string()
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
    let text = scratch.run(&format!("./unspool record -F 499 --format folded -o - -- {command}"));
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
        if !frames.contains(&"rest") {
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
    assert_eq!(found, scratch.read("expected.txt").lines().map(str::to_owned).collect());
}

fn check(scratch: &Scratch, python: &str) {
    let waiting = format!("{python} $W/python/stacks.py wait");
    let running = scratch.start(&waiting);
    assert_as_traceback(scratch, &dumped(scratch, running.pid()));
    drop(running);
    scratch.core_when_ready(&waiting);
    assert_as_traceback(scratch, &dumped(scratch, "core"));
    assert_as_traceback(scratch, &recorded(scratch, &format!("{python} $W/python/stacks.py spin")));
}

macro_rules! versions {
    ($($test:ident: $version:literal,)*) => {$(
        #[test]
        fn $test() {
            check(&prepared(), &conda($version, "bin/python3"));
        }
    )*};
}

versions! {
    version_3_9: "3.9",
    version_3_10: "3.10",
    version_3_11: "3.11",
    version_3_12: "3.12",
    version_3_13: "3.13",
    version_3_14: "3.14",
    free_threaded_3_13: "3.13t",
    free_threaded_3_14: "3.14t",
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
