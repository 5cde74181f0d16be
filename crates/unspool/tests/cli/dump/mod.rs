//! `unspool dump`.

mod cores;
mod files;
mod goldens;
mod harmless;
mod live;
mod locks;
mod peers;
mod tasks;
mod values;

use serde_json::Value;
use unspool_testkit::Scratch;

use crate::{UNSPOOL, list};

const PLAIN: [&str; 4] = ["spin", "inner", "outer", "main"];

/// A folder with the workload called `name` built in it, and `unspool` for its scripts.
fn built(name: &str, flags: &str) -> Scratch {
    let scratch = Scratch::new();
    let program = name.rsplit('/').next().unwrap();
    scratch.build(&format!("gcc -O2 -g -pthread {flags} $W/{name}.c -o {program}"));
    std::os::unix::fs::symlink(UNSPOOL, scratch.path("unspool")).unwrap();
    scratch
}

/// What a script that must succeed prints, and its warnings.
#[track_caller]
fn printed(scratch: &Scratch, script: &str) -> (String, String) {
    let output = scratch.try_run(script);
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "`{script}` ended with {}:\n{warnings}", output.status);
    (String::from_utf8(output.stdout).unwrap(), warnings)
}

#[track_caller]
fn json(scratch: &Scratch, arguments: impl std::fmt::Display) -> Value {
    serde_json::from_str(&scratch.run(&format!("./unspool dump --json {arguments}"))).unwrap()
}

/// Checks that a script fails with one line, which says `cause`.
#[track_caller]
fn refused(scratch: &Scratch, script: &str, cause: &str) {
    let output = scratch.try_run(script);
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "`{script}`: {message}");
    assert!(message.contains(cause) && message.lines().count() == 1, "`{script}`: {message}");
}

/// Leaf first.
fn functions(thread: &Value) -> Vec<&str> {
    list(&thread["frames"]).iter().map(|frame| frame["function"].as_str().unwrap_or("?")).collect()
}

#[track_caller]
fn assert_complete(thread: &Value, chain: &[&str]) {
    let names = functions(thread);
    assert!(
        names.windows(chain.len()).any(|window| window == chain),
        "{chain:?} is not in {names:?}"
    );
    assert_eq!(thread["complete"], true, "{} after {names:?}", thread["reason"]);
}
