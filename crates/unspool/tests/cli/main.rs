//! Each command, run as a user runs it.

mod agent;
mod alloc;
mod bad_stacks;
mod count;
mod dotnet;
mod dump;
mod go;
mod gpu;
mod greenlets;
mod heap;
mod inheritance;
mod java;
mod lua;
mod names;
mod node;
mod perl;
mod php;
mod python;
mod record;
mod report;
mod rescue;
mod ruby;
mod sudo;
mod swift;
mod top;
mod two_runtimes;
mod unread_runtimes;

const UNSPOOL: &str = env!("CARGO_BIN_EXE_unspool");
/// Runs the command that follows as a user without privileges.
const AS_NOBODY: &str = "setpriv --reuid=nobody --regid=nogroup --clear-groups";

#[track_caller]
fn list(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().unwrap()
}
