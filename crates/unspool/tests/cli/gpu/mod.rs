//! `record --gpu`. Stand-ins for CUDA's driver and CUPTI drive the real shim. These tests need root.

mod attach;
mod control;
mod gate;
mod losses;
mod pcs;
mod problems;
mod symbols;

use unspool_testkit::{Folded, Scratch};

use crate::UNSPOOL;
use crate::record::RECORD;

/// Where the shim finds the stand-in CUPTI.
const PRODUCER: &str = "env LD_LIBRARY_PATH=. ./producer";
const SCALE: &str = "scale(float*, float)";

#[track_caller]
fn built() -> Scratch {
    let scratch = Scratch::new();
    scratch.build("$W/gpu/build.sh");
    scratch
}

/// Records into `out.pb.gz`, and returns the summary. `rest` holds the flags and the target.
#[track_caller]
fn record(scratch: &Scratch, rest: &str) -> String {
    scratch.run(&format!("{RECORD} -o out.pb.gz {rest} 2>summary || ! cat summary >&2"));
    scratch.read("summary")
}

/// The saved profile, as `report` gives it with these flags.
#[track_caller]
fn saved(scratch: &Scratch, flags: &str) -> Folded {
    Folded::parse(&scratch.run(&format!("{UNSPOOL} report out.pb.gz -o - {flags}")))
}

/// Each stack from `first` on, or the whole of it if it lacks that, with its weight.
fn tails(folded: &Folded, first: &str) -> Vec<String> {
    let tail = |(frames, weight): &(Vec<String>, u64)| {
        let start = frames.iter().position(|frame| frame == first).map_or(0, |index| index + 1);
        format!("{} {weight}", frames[start..].join(";"))
    };
    folded.0.iter().map(tail).collect()
}

/// What follows the stand-in driver's frame in each stack.
fn launched(folded: &Folded) -> Vec<String> {
    tails(folded, "stand_in_launch")
}

/// A shell command that waits for a file.
fn until_exists(file: &str) -> String {
    format!("timeout 300 sh -c 'until [ -e {file} ]; do sleep 0.05; done'")
}

#[track_caller]
fn assert_says(summary: &str, text: &str) {
    assert!(summary.contains(text), "`{text}` is not in:\n{summary}");
}
