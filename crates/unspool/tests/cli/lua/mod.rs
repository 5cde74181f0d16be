//! LuaJIT and Tarantool. The oracle is `debug.traceback`, which the workloads write to files.

mod dump;
mod record;

use serde_json::Value;
use unspool_testkit::Scratch;

/// A folder with the Lua workloads. A traceback would shorten a longer path to them.
fn scripts() -> Scratch {
    let scratch = Scratch::new();
    scratch.run("cp $W/lua/*.lua .");
    scratch
}

/// Debian's Tarantool, which is not GC64, and is built for x86-64 alone.
#[cfg(target_arch = "x86_64")]
fn tarantool() -> String {
    unspool_testkit::environment("tarantool").join("tarantool").display().to_string()
}

#[track_caller]
fn dump(scratch: &Scratch, target: impl std::fmt::Display) -> Value {
    let json = scratch.run(&format!("{} dump --json {target}", env!("CARGO_BIN_EXE_unspool")));
    serde_json::from_str(&json).unwrap()
}

/// Root first, with Lua frames spelled as `oracle.lua` spells them.
fn frames(stack: &Value) -> Vec<String> {
    let spell = |frame: &Value| {
        let name = frame["function"].as_str().unwrap_or("?");
        match (frame["kind"].as_str(), frame["file"].as_str(), frame["line"].as_u64()) {
            (Some("lua"), Some(file), Some(line)) => format!("{name} ({file}:{line})"),
            (Some("lua"), Some(file), None) => format!("{name} ({file})"),
            _ => name.split('(').next().unwrap().to_owned(),
        }
    };
    stack["frames"].as_array().unwrap().iter().rev().map(spell).collect()
}

/// Asserts that a stack is complete, and that its Lua frames are those in `file`.
#[track_caller]
fn assert_matches(scratch: &Scratch, stack: &Value, file: &str) {
    let all = frames(stack);
    let lua: Vec<_> = all.iter().filter(|frame| frame.ends_with(')')).collect();
    assert_eq!(lua, scratch.read(file).lines().collect::<Vec<_>>(), "in {all:#?}");
    assert_eq!(stack["complete"], true, "{} in {all:#?}", stack["reason"]);
}
