//! What each thread waits for, against the program's own account of its threads.

use std::collections::HashMap;

use serde_json::Value;
use unspool_testkit::{Scratch, environment};

use super::{built, json};
use crate::{UNSPOOL, list};

/// A thread, the kind and the name of what it waits for, and the thread that holds that.
const WAITS: [(&str, &str, Option<&str>, Option<&str>); 12] = [
    ("transfer", "mutex", Some("journal"), Some("audit")),
    ("audit", "mutex", Some("accounts"), Some("transfer")),
    ("bystander", "mutex", Some("accounts"), Some("transfer")),
    ("other_bystander", "mutex", Some("accounts"), Some("transfer")),
    ("joiner", "join", None, Some("transfer")),
    ("second_writer", "rwlock", Some("table"), Some("writer")),
    ("late_reader", "rwlock", Some("table"), Some("writer")),
    ("patient", "mutex", None, Some("patient")),
    ("behind_reader", "rwlock", Some("shared"), None),
    ("heir", "mutex", Some("orphan"), None),
    ("listener", "condition", Some("never"), None),
    ("counter", "semaphore", Some("empty"), None),
];

/// Checks the holders and the deadlock, and with `has_symbols` the kinds and the names too.
#[track_caller]
fn check(scratch: &Scratch, dump: &Value, has_symbols: bool) {
    let ids = scratch.read("ids");
    let ids: HashMap<_, u64> = ids
        .lines()
        .map(|it| it.split_once(' ').unwrap())
        .map(|(name, id)| (name, id.parse().unwrap()))
        .collect();
    for (name, kind, lock, holder) in WAITS {
        let thread = list(&dump["threads"]).iter().find(|it| it["tid"] == ids[name]).unwrap();
        let wait = &thread["waits_for"];
        assert_eq!(wait["tid"].as_u64(), holder.map(|it| ids[it]), "{name}: {thread}");
        if has_symbols {
            let variable = wait["name"].as_str();
            assert_eq!((wait["kind"].as_str(), variable), (Some(kind), lock), "{name}: {thread}");
        }
    }
    // The thread that waits for itself has a timeout.
    let mut cycles: Vec<Vec<u64>> = serde_json::from_value(dump["deadlocks"].clone()).unwrap();
    cycles.iter_mut().for_each(|cycle| cycle.sort_unstable());
    assert_eq!(cycles, [[ids["transfer"], ids["audit"]]]);
}

#[test]
fn each_lock_has_its_holder_live_and_in_a_core() {
    let scratch = built("causes/locks", "");
    let running = scratch.start("./locks 2> ids");
    running.until_asleep();
    check(&scratch, &json(&scratch, running.pid()), true);
    check(&scratch, &json(&scratch, format!("--nonblocking {}", running.pid())), true);

    let text = scratch.run(&format!("./unspool dump {}", running.pid()));
    assert_eq!(text.lines().nth(2), Some("Deadlock:"), "{text}");
    assert!(
        text.contains("whose owner is not recorded") && text.contains("which has ended"),
        "{text}"
    );
    scratch.run(&format!("gcore -o core {0} && mv core.{0} core", running.pid()));
    check(&scratch, &json(&scratch, "core"), true);
}

#[test]
fn a_stripped_static_program_has_its_holders_too() {
    let scratch = built("causes/locks", "-static -s");
    let running = scratch.start("./locks 2> ids");
    running.until_asleep();
    check(&scratch, &json(&scratch, running.pid()), false);
}

#[test]
fn a_container_has_its_own_thread_ids() {
    let scratch = built("causes/locks", "");
    let running = scratch.start("unshare --pid --fork --kill-child ./locks 2> ids");
    let pid = scratch.run(&format!("pgrep -P {}", running.pid()));
    let deadlocked = || {
        let dump = json(&scratch, pid.trim());
        let cycle = list(list(&dump["deadlocks"]).first()?).to_vec();
        let members = list(&dump["threads"]).iter().filter(|it| cycle.contains(&it["tid"]));
        Some(members.map(|it| it["waits_for"]["name"].to_string()).collect::<Vec<_>>())
    };
    assert_eq!((0..20).find_map(|_| deadlocked()).unwrap(), ["\"journal\"", "\"accounts\""]);
}

#[test]
fn python_threads_have_their_names_and_wait_for_the_holder_of_the_gil() {
    let pythons =
        ["python-3.9", "python-3.12", "python"].map(|it| environment(it).join("bin/python3"));
    for python in pythons.into_iter().chain(["/usr/bin/python3".into()]) {
        let scratch = Scratch::new();
        scratch.run(&format!("ln -s {UNSPOOL} unspool"));
        let running = scratch.start(&format!("{} $W/causes/gil.py hang", python.display()));
        running.until_asleep();
        let dump = json(&scratch, running.pid());
        let named = |name: &str| {
            list(&dump["threads"])
                .iter()
                .find(|it| it["name"] == name)
                .unwrap_or_else(|| panic!("{name}: {dump}"))
        };
        let holders: Vec<_> =
            list(&dump["threads"]).iter().filter(|it| it["holds_gil"] == true).collect();
        assert_eq!(holders, [named("hog")], "{python:?}");
        for worker in ["a worker with a long name 0", "a worker with a long name 1"] {
            let wait = &named(worker)["waits_for"];
            assert_eq!(
                (&wait["kind"], &wait["tid"]),
                (&"gil".into(), &named("hog")["tid"]),
                "{python:?}"
            );
        }
    }
}

#[test]
fn a_busy_lock_is_never_called_a_deadlock() {
    let scratch = built("causes/busy", "");
    for (kind, flags) in [("plain", "--nonblocking"), ("inheriting", "")] {
        let running = scratch.start(&format!("./busy {kind}"));
        for _ in 0..15 {
            let dump = json(&scratch, format!("{flags} {}", running.pid()));
            assert!(list(&dump["deadlocks"]).is_empty(), "{kind}: {dump}");
        }
    }
}
