//! Variables against gdb, and exceptions against what their programs print.

use std::collections::BTreeMap;

use serde_json::Value;
use unspool_testkit::{Scratch, environment};

use super::json;
use crate::{UNSPOOL, list};

fn built(script: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build(script);
    scratch.run(&format!("ln -s {UNSPOOL} unspool"));
    scratch
}

/// Each variable of the thread that crashed, as `function.name`.
fn variables(dump: &Value) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    for frame in list(&dump["threads"][0]["frames"]) {
        let function = frame["function"].as_str().unwrap_or("?").split(['(', '[']).next().unwrap();
        for variable in frame["variables"].as_array().into_iter().flatten() {
            let name = format!("{function}.{}", variable["name"].as_str().unwrap());
            all.insert(name, variable["value"].as_str().unwrap().to_owned());
        }
    }
    all
}

#[test]
fn numbers_pointers_and_enumerations_are_those_that_gdb_shows() {
    const FRAMES: [(&str, &[&str]); 3] = [
        ("follow", &["node", "steps"]),
        ("walk", &["node", "steps", "reason", "colour"]),
        ("load", &["count", "mode", "small", "is_first", "ratio", "calls", "unused"]),
    ];
    for flags in ["-O0", "-O2", "-O2 -flto -gdwarf-4", "-O2 -gsplit-dwarf"] {
        let scratch = built(&format!("g++ -g {flags} $W/causes/values.cc -o values"));
        scratch.crash("./values");
        let found = variables(&json(&scratch, "--values core"));
        let mut asks = String::new();
        for (depth, (_, names)) in FRAMES.iter().enumerate() {
            asks += &format!(" -ex 'frame {depth}'");
            asks.extend(
                names
                    .iter()
                    .map(|name| format!(r#" -ex 'echo @' -ex 'output {name}' -ex 'echo \n'"#)),
            );
        }
        let printed = scratch.run(&format!("gdb -batch -nx {asks} values core"));
        let answers = printed.lines().filter_map(|line| line.strip_prefix('@'));
        let names = FRAMES
            .iter()
            .flat_map(|(function, names)| names.iter().map(move |it| format!("{function}.{it}")));
        assert_eq!(answers.clone().count(), names.clone().count(), "{printed}");
        for (name, answer) in names.zip(answers) {
            let answer = answer.trim_start_matches("(Node *) ").trim_start_matches("Mode::");
            assert_eq!(found.get(&name).map(String::as_str), Some(answer), "{name} with {flags}");
        }
        assert_eq!(found["load.name"], r#""esc\u{1b}[2J""#);
        assert!(!found.contains_key("load.hidden"), "{found:?}");
        if flags == "-O0" {
            assert!(
                found["load.key"].ends_with(&format!(": \"{}\"...", "k".repeat(200))),
                "{found:?}"
            );
        }
        assert!(
            !scratch.run("./unspool dump core; ./unspool dump --json core").contains("checking")
        );
    }
}

/// The exception of `program`'s core, and what the program printed.
fn thrown(scratch: &Scratch, program: &str) -> (Value, String) {
    scratch.crash(&format!("{program} 2> printed"));
    (json(scratch, "core")["crash"]["exception"].take(), scratch.read("printed"))
}

#[test]
fn an_uncaught_cpp_exception_is_the_one_that_terminate_prints() {
    for flags in ["", "-static -s"] {
        let scratch = built(&format!("g++ -O2 -pthread {flags} $W/causes/throws.cc -o throws"));
        for kind in ["thread", "derived", "rethrown", "number"] {
            let (exception, printed) = thrown(&scratch, &format!("./throws {kind}"));
            let what = exception["message"].as_str().map(|it| format!("  what():  {it}\n"));
            let class = exception["type"].as_str().unwrap_or_else(|| panic!("{kind} {flags}"));
            let expected = format!("terminate called after throwing an instance of '{class}'\n");
            assert_eq!(printed, expected + &what.unwrap_or_default());
        }
        assert_eq!(thrown(&scratch, "./throws none").0, Value::Null);
    }
}

#[test]
fn a_rust_panic_has_the_message_that_it_printed() {
    let scratch = built("rustc --edition 2021 -O -C panic=abort $W/causes/panics.rs");
    for kind in ["constant", "index", "other"] {
        let (exception, printed) = thrown(&scratch, &format!("./panics {kind}"));
        assert!(printed.lines().any(|line| exception["message"] == line), "{exception}: {printed}");
    }
}

#[test]
fn a_python_exception_that_was_being_handled() {
    let scratch = built("true");
    let pythons = ["python-3.9", "python"].map(|it| environment(it).join("bin/python3"));
    for python in pythons.into_iter().chain(["/usr/bin/python3".into()]) {
        let (exception, _) =
            thrown(&scratch, &format!("{} $W/causes/gil.py abort", python.display()));
        assert_eq!(
            exception,
            serde_json::json!({"type": "KeyError", "message": "port"}),
            "{python:?}"
        );
    }
}
