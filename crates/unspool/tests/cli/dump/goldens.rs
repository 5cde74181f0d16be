//! Each program in `workloads/crashes` is built and dumped by the kernel, and its frames must be
//! those in `goldens/NAME.snap`. To add one, write the program and run with `INSTA_UPDATE=unseen`.

use std::fmt::Write;

use serde_json::Value;

use super::{built, json, list};

#[test]
fn crashes_have_their_exact_frames() {
    for source in std::fs::read_dir(unspool_testkit::workloads().join("crashes")).unwrap() {
        let source = source.unwrap().path();
        let name = source.file_stem().unwrap().to_str().unwrap();
        let scratch = built(&format!("crashes/{name}"), "");
        scratch.crash(&format!("./{name}"));
        let sources = format!("{}/", source.parent().unwrap().display());
        let golden = describe(&json(&scratch, "core"), name).replace(&sources, "");
        insta::with_settings!({snapshot_path => "goldens", prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, golden);
        });
    }
}

/// Leaves out what differs between machines: addresses of code, and the C library's insides.
fn describe(dump: &Value, program: &str) -> String {
    let text = |value: &Value| value.as_str().unwrap_or("?").to_owned();
    let signal = |signal: &Value| match signal["address"].as_str() {
        Some(address) => format!("{} at {address}", text(&signal["name"])),
        None => text(&signal["name"]),
    };
    let crash = &dump["crash"];
    let mut lines = vec![format!("signal: {}", signal(&crash["signal"]))];
    let original = crash["original_fault"].get("signal");
    lines.extend(original.map(|fault| format!("original fault: {}", signal(fault))));
    lines.extend(crash["abort_message"].as_str().map(|message| format!("message: {message}")));
    for thread in list(&dump["threads"]) {
        lines.push(format!("thread: {}", thread["reason"].as_str().unwrap_or("complete")));
        for frame in list(&thread["frames"]) {
            if frame["module"].as_str().is_some_and(|module| !module.ends_with(program)) {
                lines.extend(Some("  (system)".into()).filter(|line| lines.last() != Some(line)));
                continue;
            }
            let mut line = format!("  {}", text(&frame["function"]));
            if frame["line"].is_number() {
                write!(line, " {}:{}", text(&frame["file"]), frame["line"]).unwrap();
            }
            for flag in ["inlined", "interrupted"].into_iter().filter(|flag| frame[flag] == true) {
                write!(line, " ({flag})").unwrap();
            }
            lines.push(line);
        }
    }
    lines.join("\n")
}
