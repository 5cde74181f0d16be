use std::collections::BTreeMap;
use std::time::Duration;

use unspool_profile::{
    Diff, Estimates, Excerpt, Format, Frame, Instruction, Kind, LabelsId, Listing, Metric, Profile,
    Thread, Timeline, Unit,
};
use unspool_testkit::Scratch;

use crate::example::{AWKWARD_NAMES, bytes, read, recording, with_names, with_node};

#[test]
fn the_viewer_works_in_chromium() {
    node(&pages(), "BROWSER=chromium", "viewer.test.js");
}

#[test]
fn the_viewer_works_in_firefox() {
    node(&pages(), "BROWSER=firefox HOME=$PWD", "viewer.test.js");
}

/// The pages that `viewer/tests/viewer.test.js` opens.
fn pages() -> Scratch {
    let scratch = Scratch::new();
    let mut awkward = with_names(AWKWARD_NAMES);
    awkward.title = AWKWARD_NAMES[0].to_owned();
    awkward.notes.push(AWKWARD_NAMES[1].to_owned());
    let stack = awkward.samples().next().unwrap().stack;
    let labels = awkward.add_labels([(AWKWARD_NAMES[0], AWKWARD_NAMES[1])]);
    awkward.add_sample(stack, labels, &[1]);
    let long = format!("Less::operator<({})", "a".repeat(500));
    let names =
        ["[runnable]", "Less::operator()(int)", "place_queens(int)", "visit(void (*)(int))", &long];
    let leaves = String::from_iter((0..1500).map(|number| format!("main;leaf{number} 1\n")));
    for (name, profile) in [
        ("names", with_names(names)),
        ("wide", read(leaves + "main;hot 6000")),
        ("signed", signed()),
        ("graph", recursive_graph()),
        ("recording", read(bytes(&recording(), Format::Pprof))),
        ("awkward", awkward),
        ("deep", read("f;".repeat(5000) + "leaf 1.5")),
        ("empty", with_names([])),
        ("script", script()),
        ("kinds", every_kind()),
        ("code", with_code()),
        ("waits", waits()),
    ] {
        scratch.write(&format!("{name}.html"), bytes(&profile, Format::Html));
    }
    for (name, before, after) in [
        ("diff", read("m;grew 100\nm;shrank 900\nm;gone 80"), read("m;grew 600\nm;shrank 400")),
        ("moved", read("m;wrapper 300\nm;old 200"), read("m;wrapper;work 900")),
        ("runs", run(100), run(200)),
    ] {
        let (diff, mut page) =
            (Diff::new((&before, None), (&after, None), None).unwrap(), Vec::new());
        diff.write(Format::Html, &mut page).unwrap();
        scratch.write(&format!("{name}.html"), page);
    }
    scratch.write("kinds", Vec::from_iter(Kind::ALL.iter().map(|kind| kind.name())).join(" "));
    scratch
}

#[test]
fn the_viewer_s_expressions_match_as_javascript_s_do() {
    node(&Scratch::new(), "", "expression.test.js");
}

fn node(scratch: &Scratch, variables: &str, test: &str) {
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/viewer/tests");
    scratch.run(&format!("{} {variables} node {tests}/{test} >&2", with_node()));
}

fn add(profile: &mut Profile, leaf: &str, labels: LabelsId, weight: i64) {
    let frames = ["main", leaf].map(|name| profile.add_frame(Frame::named(name)));
    let stack = profile.add_stack(frames, None);
    profile.add_sample(stack, labels, &[weight]);
}

/// A delta profile, whose total is negative.
fn signed() -> Profile {
    let mut profile = with_names([]);
    add(&mut profile, "grown", LabelsId::NONE, 10);
    add(&mut profile, "freed", LabelsId::NONE, -30);
    profile
}

/// A call graph in which `even` and `odd` call each other, and only `even` is called from outside.
fn recursive_graph() -> Profile {
    let mut profile = read(
        "events: Ir\nfn=main\ncfn=even\ncalls=1 1\n1 30\n\
         fn=even\n1 20\ncfn=odd\ncalls=1 1\n1 20\nfn=odd\n1 10\ncfn=even\ncalls=1 1\n1 10",
    );
    Estimates::of(&profile, 0).unwrap().mark_profile(&mut profile);
    profile
}

/// One run of a program with two threads.
fn run(pid: u32) -> Profile {
    let mut profile = read("main 1");
    for (tid, name) in [(pid, "app"), (pid + 1, "worker")] {
        let labels = profile.add_thread(Thread { pid, tid, process: "app", name }, []);
        add(&mut profile, name, labels, 10);
    }
    profile.retain(|sample| sample > 0);
    profile
}

fn add_frames(profile: &mut Profile, frames: &[Frame<'_>], weight: i64) {
    let frames = Vec::from_iter(frames.iter().map(|&frame| profile.add_frame(frame)));
    let stack = profile.add_stack(frames, None);
    profile.add_sample(stack, LabelsId::NONE, &[weight]);
}

/// A script under its interpreter, which also has work of its own.
fn script() -> Profile {
    let mut profile = with_names([]);
    let [python, zlib] = ["python3", "libz.so"].map(|path| Some(profile.add_module(path, None)));
    let [main, eval, sort, start] = ["main", "eval", "list_sort", "start_up"]
        .map(|name| Frame { module: python, ..Frame::named(name) });
    let [top, handler] = ["top", "handler"].map(|name| Frame {
        kind: Kind::Python,
        file: Some("job.py"),
        line: Some(3),
        ..Frame::named(name)
    });
    let deflate = Frame { module: zlib, ..Frame::named("deflate") };
    let fault = Frame { kind: Kind::Kernel, ..Frame::named("fault") };
    add_frames(&mut profile, &[main, eval, top, eval, handler, sort], 60);
    add_frames(&mut profile, &[main, eval, top, eval, handler, deflate, fault], 30);
    add_frames(&mut profile, &[main, start], 10);
    profile
}

fn every_kind() -> Profile {
    let mut profile = with_names([]);
    let names = Vec::from_iter(Kind::ALL.iter().map(|kind| format!("f{}", kind.name())));
    let frames =
        Kind::ALL.iter().zip(&names).map(|(&kind, name)| Frame { kind, ..Frame::named(name) });
    add_frames(&mut profile, &Vec::from_iter(frames), 1);
    profile
}

/// A function of 200 lines with an instruction for each. Line 3 calls another.
fn with_code() -> Profile {
    let mut profile = with_names([]);
    let (module, file) = (profile.add_module("app", None), "work.c".to_owned());
    let address = |line: u32| 0x1000 + 4 * u64::from(line);
    let at = |line| Frame {
        file: Some("work.c"),
        line: Some(line),
        module: Some(module),
        address: Some(address(line) + 1),
        ..Frame::named("work")
    };
    add_frames(&mut profile, &[at(3), Frame::named("callee")], 60);
    add_frames(&mut profile, &[at(20)], 10);
    add_frames(&mut profile, &[at(150)], 30);
    let instruction = |line| Instruction {
        module,
        at: address(line),
        address: address(line),
        length: 4,
        text: format!("op {line}"),
        line: Some((file.clone(), line)),
        inlined: None,
    };
    let lines = (1..=200).map(|line| format!("<b>line {line}")).collect();
    let listing = Listing {
        instructions: (1..=200).map(instruction).collect(),
        excerpts: vec![Excerpt { file, first: 1, lines }],
        remarks: vec!["work.c is newer.".to_owned()],
    };
    profile.listings = Some(BTreeMap::from([("work".to_owned(), listing)]));
    profile
}

/// Ten seconds of two threads. One sleeps, and one waits for a CPU from 0.5 to 0.7 of each second.
fn waits() -> Profile {
    let mut profile = Profile::new([Metric::new("wall", Unit::Microseconds)]);
    let mut timeline = Timeline::default();
    for (tid, name, state, span) in [
        (2, "idle", "asleep", 0..1000),
        (1, "busy", "running", 0..500),
        (1, "busy", "runnable", 500..700),
        (1, "busy", "running", 700..1000),
    ] {
        let labels =
            profile.add_thread(Thread { pid: 1, tid, process: "app", name }, [("state", state)]);
        let frames = ["main", state].map(|name| profile.add_frame(Frame::named(name)));
        let (stack, weight) = (profile.add_stack(frames, None), (span.end - span.start) * 1000);
        for second in 0..10 {
            let [start, end] =
                [span.start, span.end].map(|it| Duration::from_millis(1000 * second + it));
            timeline.add_span(
                start..end,
                profile.add_sample(stack, labels, &[weight as i64]),
                weight,
            );
        }
    }
    profile.timeline = Some(timeline);
    profile
}
