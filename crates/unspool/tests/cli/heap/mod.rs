//! `unspool heap`.

mod allocators;
mod blocks;
pub mod damage;
mod holders;
mod objects;
mod python;
mod restless;
mod traps;

use serde_json::Value;
use unspool_testkit::{Running, Scratch};

use crate::list;

/// Each allocator that is a library, and how a program is started with it.
const PRELOADED: [(&str, &str); 3] = [
    ("jemalloc", "env LD_PRELOAD=libjemalloc.so.2"),
    ("tcmalloc", "env LD_PRELOAD=libtcmalloc_minimal.so.4"),
    ("mimalloc", "env LD_PRELOAD=libmimalloc.so.2"),
];

/// A folder in which `script` has built something, with `unspool` for its scripts.
pub fn built(script: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build(script);
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_unspool"), scratch.path("unspool")).unwrap();
    scratch
}

#[track_caller]
pub fn at_rest(scratch: &Scratch, program: &str) -> Running {
    let running = scratch.start(program);
    running.until_asleep();
    running
}

#[track_caller]
pub fn json(scratch: &Scratch, arguments: &str) -> Value {
    serde_json::from_str(&scratch.run(&format!("./unspool {arguments} --json"))).unwrap()
}

/// Checks that a command prints nothing, and fails with one line that says `cause`.
#[track_caller]
pub fn refused(scratch: &Scratch, arguments: &str, cause: &str) {
    let output = scratch.try_run(&format!("./unspool {arguments}"));
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{arguments}: {message}");
    assert!(message.contains(cause) && message.lines().count() == 1, "{arguments}: {message}");
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}
