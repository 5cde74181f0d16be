//! CRuby's frames in `record`, the agent and `dump`, against its own backtraces.

mod backtraces;
mod oddities;

use unspool_testkit::{Folded, Scratch, is_emulated, ruby};

/// A folder with `./unspool`.
fn prepared() -> Scratch {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(crate::UNSPOOL, scratch.path("unspool")).unwrap();
    scratch
}

/// The command that runs a workload. A Ruby that has no YJIT only warns about `--yjit`.
fn script(flags: &str, workload: &str) -> String {
    format!("{} --disable-gems {flags} $W/ruby/{workload}", ruby().display())
}

fn milliseconds(usual: u32) -> u32 {
    if is_emulated() { 20 * usual } else { usual }
}

fn recorded(scratch: &Scratch, arguments: &str) -> Folded {
    let rate = if is_emulated() { 97 } else { 999 };
    let command = format!("./unspool record -F {rate} --format folded -o - {arguments}");
    Folded::parse(&scratch.run(&command))
}

/// Ruby's frames among `frames`. A method in C has no file, but it has a class.
fn calls(frames: &[String]) -> Vec<&str> {
    let is_in_c = |frame: &str| frame.starts_with(char::is_uppercase) && frame.contains(['#', '.']);
    let is_ruby = |frame: &&str| frame.ends_with(')') && frame.contains(" (") || is_in_c(frame);
    frames.iter().map(String::as_str).filter(is_ruby).collect()
}

/// The complete ones among the stacks that hold `chain`. Nearly all must be, apart from those that a
/// busy machine came to name too late.
#[track_caller]
fn completed(stacks: &Folded, chain: &str) -> Folded {
    let (all, complete) = (stacks.with(chain), stacks.with(chain).complete());
    let cut = all.total() - complete.total() - all.incomplete("script-gone").total();
    assert!(complete.total() > 0 && cut <= all.total().div_ceil(50), "{cut} are cut:\n{stacks}");
    complete
}
