//! JavaScript frames in `record` and `dump`, against V8's own traces and profiler.

mod chain;
mod maps;
mod samples;

use unspool_testkit::{Folded, Scratch, is_emulated, node};

/// A folder with `./unspool` and `./node`.
fn prepared() -> Scratch {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(crate::UNSPOOL, scratch.path("unspool")).unwrap();
    std::os::unix::fs::symlink(node(), scratch.path("node")).unwrap();
    scratch
}

/// How long a workload needs to get its code optimized, and to be sampled.
fn milliseconds(usual: u32) -> u32 {
    if is_emulated() { 10 * usual } else { usual }
}

fn recorded(scratch: &Scratch, arguments: &str) -> Folded {
    let rate = if is_emulated() { 97 } else { 999 };
    Folded::parse(
        &scratch.run(&format!("./unspool record -F {rate} --format folded -o - {arguments}")),
    )
}

fn dumped(scratch: &Scratch, target: impl std::fmt::Display) -> Folded {
    scratch.run(&format!("./unspool dump {target} -o threads.folded"));
    Folded::parse(&scratch.read("threads.folded"))
}

/// A JavaScript frame's name, file and line.
fn parts(frame: &str) -> Option<(&str, &str, u32)> {
    let (name, place) = frame.strip_suffix(')')?.rsplit_once(" (")?;
    let (file, line) = place.rsplit_once(':')?;
    Some((name, file, line.parse().ok()?))
}

/// Asserts that nearly all `stacks` are complete, and returns those that were named in time.
///
/// V8 moves and frees much while it warms up. How many names are gone by the time that they are
/// read depends on how long the machine keeps unspool waiting, so that reason has a wider limit.
#[track_caller]
fn mostly_complete(stacks: &Folded) -> Folded {
    let is_late = |(frames, _): &(Vec<String>, u64)| frames[0] == "[incomplete: script-gone]";
    let named = Folded(stacks.0.iter().filter(|it| !is_late(it)).cloned().collect());
    let (all, late) = (stacks.total(), stacks.total() - named.total());
    assert!(all >= 50 && late <= all / 10, "{late} of {all} were named too late:\n{stacks}");
    let is_cut = |(frames, _): &&(Vec<String>, u64)| frames[0].starts_with("[incomplete");
    let cut = Folded(named.0.iter().filter(is_cut).cloned().collect());
    assert!(cut.total() <= all.div_ceil(50), "{} of {all} are incomplete:\n{cut}", cut.total());
    named
}
