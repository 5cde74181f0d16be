use unspool_profile::{Diff, Format};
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
    for (name, profile) in [
        ("recording", read(bytes(&recording(), Format::Pprof))),
        ("awkward", awkward),
        ("deep", read("f;".repeat(5000) + "leaf 1.5")),
        ("empty", with_names([])),
    ] {
        scratch.write(&format!("{name}.html"), bytes(&profile, Format::Html));
    }
    let (before, after) =
        (read("m;grew 100\nm;shrank 900\nm;gone 80"), read("m;grew 600\nm;shrank 400"));
    let mut page = Vec::new();
    Diff::new((&before, None), (&after, None), None)
        .unwrap()
        .write(Format::Html, &mut page)
        .unwrap();
    scratch.write("diff.html", page);

    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/viewer/tests/viewer.test.js");
    scratch.run(&format!("{} node {tests} >&2", with_node()));
}
