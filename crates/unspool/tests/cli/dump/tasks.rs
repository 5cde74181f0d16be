//! Suspended tasks, greenlets and coroutines, against what their own runtimes say of them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use unspool_testkit::{Scratch, environment};

use super::{functions, json};
use crate::{UNSPOOL, list};

fn prepared() -> Scratch {
    let scratch = Scratch::new();
    scratch.run(&format!("ln -s {UNSPOOL} unspool"));
    scratch
}

fn python(name: &str) -> String {
    environment(name).join("bin/python3").display().to_string()
}

#[track_caller]
fn check_tasks(scratch: &Scratch, dump: &Value) {
    let tasks = list(&dump["parked"]);
    let called = |name: &str| {
        tasks.iter().find(|it| it["name"] == name).unwrap_or_else(|| panic!("{name}: {tasks:?}"))
    };
    let expected: BTreeMap<String, Vec<String>> =
        serde_json::from_str(&scratch.read("expected.json")).unwrap();
    assert_eq!(tasks.len(), expected.len() + 1, "{tasks:?}");
    for task in tasks.iter().filter(|it| it["name"] != "Task-1") {
        let place =
            |frame: &Value| format!("{}:{}", frame["function"].as_str().unwrap(), frame["line"]);
        let found: Vec<_> = list(&task["frames"]).iter().rev().map(place).collect();
        let known = &expected[&task["id"].to_string()];
        // Python itself cannot see through an asynchronous generator or a wrapper.
        let sees_further = task["name"] == "stream" || task["name"] == "custom";
        assert!(
            found == *known || sees_further && found.starts_with(known),
            "{found:?} is not {known:?}"
        );
        assert_eq!(task["complete"], true, "{task}");
    }
    assert_eq!(functions(called("stream")), ["sleep", "query", "rows", "stream"]);
    assert_eq!(functions(called("custom")), ["sleep", "query", "Custom.__await__", "awaiting"]);
    for (parent, child) in [
        ("joins", "joined"),
        ("gathers", "gathered"),
        ("waits", "waited-for"),
        ("groups", "in-group"),
        ("shields", "shielded"),
    ] {
        assert_eq!(list(&called(child)["awaited_by"]), [called(parent)["id"].clone()], "{child}");
    }
    assert!(list(&called("stream")["awaited_by"]).is_empty());
}

fn check_python(python: &str) {
    let (scratch, program) = (prepared(), format!("{python} $W/causes/tasks.py 3"));
    let running = scratch.start(&program);
    running.until_asleep();
    check_tasks(&scratch, &json(&scratch, running.pid()));
    check_tasks(&scratch, &json(&scratch, format!("--nonblocking {}", running.pid())));
    let text = scratch.run(&format!("./unspool dump --values {}", running.pid()));
    for line in ["table = \"joined\"", "limit = 10", "rows = [1, 2.5, None, \"é\\u{1b}\"]"] {
        assert!(text.lines().any(|it| it.trim() == line), "{line}: {text}");
    }
    drop(running);
    scratch.core_when_ready(&program);
    check_tasks(&scratch, &json(&scratch, "core"));
}

#[test]
fn asyncio_in_the_newest_release() {
    check_python(&python("python"));
}

#[test]
fn asyncio_in_debians_own() {
    check_python("/usr/bin/python3");
}

#[test]
fn parked_greenlets_have_their_frames() {
    for python in [python("greenlet-1"), python("greenlet-3"), "/usr/bin/python3".into()] {
        let scratch = prepared();
        let running = scratch.start(&format!("{python} $W/causes/greenlets.py"));
        let dump = json(&scratch, running.pid());
        let found: BTreeSet<_> =
            list(&dump["parked"]).iter().map(|it| functions(it).join(" ")).collect();
        assert_eq!(found, ["stuck direct", "stuck through_c"].map(String::from).into(), "{python}");
        assert!(list(&dump["parked"]).iter().all(|it| it["complete"] == true), "{dump}");
    }
}

#[test]
fn yielded_lua_coroutines_have_the_lines_of_their_tracebacks() {
    let scratch = prepared();
    scratch.core_when_ready("luajit $W/causes/coroutines.lua");
    let lines = |coroutine: &Value| {
        assert_eq!(coroutine["complete"], true, "{coroutine}");
        let lines = list(&coroutine["frames"]).iter().filter_map(|frame| frame["line"].as_u64());
        lines.map(|line| format!("{line} ")).collect::<String>()
    };
    let found: BTreeSet<_> = list(&json(&scratch, "core")["parked"]).iter().map(lines).collect();
    assert_eq!(found.len(), 3);
    assert_eq!(found, scratch.read("expected.txt").lines().map(String::from).collect());
}
