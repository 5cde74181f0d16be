use unspool_profile::{Diff, Estimates, Format, Frame, LabelsId, Profile, Thread};
use unspool_testkit::Scratch;

use crate::example::{AWKWARD_NAMES, bytes, read, recording, with_names, with_node};

/// Writes the pages that `viewer/tests/viewer.test.js` opens, and runs it.
#[test]
fn the_viewer_works_in_chromium() {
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
    node(&scratch, "viewer.test.js");
}

#[test]
fn the_viewer_s_expressions_match_as_javascript_s_do() {
    node(&Scratch::new(), "expression.test.js");
}

fn node(scratch: &Scratch, test: &str) {
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/viewer/tests");
    scratch.run(&format!("{} node {tests}/{test} >&2", with_node()));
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
