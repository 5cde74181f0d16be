//! Go programs, recorded and dumped, against what their runtime says of itself.

use std::collections::BTreeMap;

use serde_json::Value;
use unspool_testkit::{Folded, Scratch, environment, is_emulated};

use crate::record::{metric, save};
use crate::{UNSPOOL, list};

fn built(release: &str, settings: &str, arguments: &str) -> Scratch {
    let (scratch, go) = (Scratch::new(), environment(release).join("bin/go"));
    scratch.build(&format!("CC=gcc {settings} {} build {arguments}", go.display()));
    scratch
}

/// Each parked goroutine has the frames and lines of `runtime.Callers`, and the ID and the state
/// of `runtime.Stack`.
#[track_caller]
fn agrees_with_the_runtime(scratch: &Scratch, target: &str) {
    let dump = scratch.run(&format!("{UNSPOOL} dump --json {target}"));
    let dump: Value = serde_json::from_str(&dump).unwrap();
    let (mut stacks, mut states) = (Vec::new(), BTreeMap::new());
    for parked in list(&dump["parked"]) {
        assert_eq!((&parked["kind"], &parked["complete"]), (&"goroutine".into(), &true.into()));
        states.insert(parked["id"].to_string(), parked["state"].as_str().unwrap());
        let place = |it: &Value| format!("{}:{}", it["function"].as_str().unwrap(), it["line"]);
        let places = list(&parked["frames"]).iter().map(place);
        let own = places.skip_while(|place| !place.starts_with("main."));
        stacks.push(own.collect::<Vec<_>>().join(" "));
    }
    stacks.retain(|stack| !stack.is_empty());
    let callers = scratch.read("callers");
    let mut expected: Vec<_> =
        callers.lines().map(|line| line.split_once(' ').unwrap().1).collect();
    stacks.sort();
    expected.sort();
    assert_eq!((stacks.len(), stacks), (5, expected.into_iter().map(String::from).collect()));

    let traceback = scratch.read("states");
    let headings = traceback.lines().filter_map(|line| line.strip_prefix("goroutine "));
    let headings =
        Vec::from_iter(headings.filter_map(|it| it.strip_suffix("]:")?.split_once(" [")));
    assert!(headings.len() > 5, "{traceback}");
    for (id, state) in headings {
        assert_eq!(states.get(id).copied(), Some(state).filter(|&state| state != "running"));
    }
    // Without a stop, the registers that lead off the system stack are unknown.
    if !target.contains("--nonblocking") {
        for thread in list(&dump["threads"]) {
            assert_eq!(thread["complete"], true, "{thread}");
        }
    }
}

fn parked_goroutines_are_shown(release: &str, flags: &str) {
    let arguments = format!("{flags} -ldflags='-s -w' -o app $W/parked/main.go");
    let scratch = built(release, "CGO_ENABLED=0", &arguments);
    let running = scratch.start("./app");
    let pid = running.pid();
    agrees_with_the_runtime(&scratch, &pid.to_string());
    agrees_with_the_runtime(&scratch, &format!("--nonblocking {pid}"));

    let text = scratch.run(&format!("{UNSPOOL} dump {pid} -o all.folded"));
    let is_group =
        |line: &&str| line.starts_with("3 goroutines (") && line.ends_with("): chan receive");
    assert_eq!(text.lines().filter(is_group).count(), 1, "{text}");
    let folded = scratch.read("all.folded");
    assert!(folded.lines().any(|it| it.contains("main.inlined") && it.ends_with(" 3")), "{folded}");

    scratch.core_when_ready("env GOTRACEBACK=crash ./app 2>/dev/null");
    agrees_with_the_runtime(&scratch, "core");
}

#[test]
fn parked_goroutines_of_the_newest_release() {
    parked_goroutines_are_shown("go", "-buildmode=pie");
}

#[test]
fn parked_goroutines_of_the_oldest_release() {
    parked_goroutines_are_shown("go-1.20", "");
}

fn samples_cross_every_switch(release: &str) {
    let arguments = "-C $W/switches -buildvcs=false -ldflags=-w -o $PWD/app";
    let scratch = built(release, "CGO_ENABLED=1", arguments);
    let (hertz, seconds) = if is_emulated() { (499, 6) } else { (5000, 1) };
    scratch.run(&format!("REPEAT={seconds} {UNSPOOL} record -F {hertz} -o out.folded ./app"));
    let folded = scratch.read("out.folded");
    let weight = |wanted: &dyn Fn(&str) -> bool| -> u64 {
        let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
        stacks.filter(|it| wanted(it.0)).map(|it| it.1.parse::<u64>().unwrap()).sum()
    };
    let incomplete: Vec<_> =
        folded.lines().filter(|line| line.starts_with("[incomplete")).collect();
    let lost = weight(&|stack| stack.starts_with("[incomplete"));
    assert!(lost * 100 <= weight(&|_| true), "{incomplete:#?}");
    for (frame, caller) in [
        (";main.backInGo;", ";runtime.asmcgocall;"),
        (";into_c;", ";main.switches;"),
        (";runtime.copystack", ";main."),
        (";runtime.sigtramp;", ";main."),
        (";runtime.sigpanic;", ";main.fault;main.load;"),
        (";runtime.gcDrain", ";runtime.systemstack;"),
    ] {
        let through = |stack: &str| stack.starts_with("runtime.goexit;") && stack.contains(caller);
        assert!(weight(&|stack| stack.contains(frame) && through(stack)) > 0, "no {frame}");
    }
    let is_stray = |stack: &str| {
        let is_placed = stack.starts_with("[incomplete") || stack.contains(";main.switches;");
        stack.contains(";into_c") && !is_placed
    };
    assert_eq!(weight(&is_stray), 0);
}

#[test]
fn samples_of_the_newest_release() {
    samples_cross_every_switch("go");
}

#[test]
fn samples_of_the_oldest_release() {
    samples_cross_every_switch("go-1.20");
}

#[test]
fn samples_have_the_labels_of_their_goroutine() {
    for release in ["go", "go-1.20"] {
        let scratch = built(release, "", "-ldflags=-w -o labels $W/labels/main.go");
        save(&scratch, "-F 999 ./labels");
        let all = metric(&scratch, "samples");
        let tenant = format!("tenant={}…", "é".repeat(64));
        let cases = [
            ("route=/search", "search"),
            ("app.pid=mine", "search"),
            ("route=/checkout", "checkout"),
            (&tenant, "checkout"),
            ("key0=0", "crowded"),
            ("key11=11", "crowded"),
        ];
        for (label, function) in cases {
            let report =
                format!("{} report out.pb.gz --label '{label}' --format folded -o -", UNSPOOL);
            let found = Folded::parse(&scratch.run(&report));
            for other in ["search", "checkout", "crowded", "unlabelled"] {
                let [labelled, total] =
                    [&found, &all].map(|it| it.with(&format!("main.{other}")).total());
                let is_right = if other == function {
                    labelled > 10 && labelled * 2 > total
                } else {
                    labelled == 0
                };
                assert!(is_right, "{release}: {labelled} of {total} in {other} have {label}");
            }
        }
    }
}
