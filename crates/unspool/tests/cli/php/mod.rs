//! PHP's frames in `record` and `dump`, against its own `debug_backtrace`.

mod chain;
mod hosts;

use unspool_testkit::{Folded, Scratch, environment, is_emulated, php};

const WITHOUT_BPF: &str = "setpriv --bounding-set=-bpf,-sys_admin --inh-caps=-all";

/// A folder with `./unspool` and `./php`.
fn prepared() -> Scratch {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(crate::UNSPOOL, scratch.path("unspool")).unwrap();
    scratch.write("php", format!("#!/bin/sh\nexec {} \"$@\"\n", php()));
    scratch.run("chmod +x php");
    scratch
}

/// A file of the PHP that `xtask/src/php.rs` has set up.
fn installed(file: &str) -> String {
    environment("php").join(file).display().to_string()
}

/// The start of a command that has a workload spend this much CPU time.
fn spending(milliseconds: u32) -> String {
    format!("env MS={}", if is_emulated() { 10 * milliseconds } else { milliseconds })
}

/// Some stacks, with all their frames and with only PHP's.
struct Stacks {
    all: Folded,
    php: Folded,
}

impl Stacks {
    /// Those that `unspool COMMAND` writes.
    fn of(scratch: &Scratch, command: &str) -> Self {
        let (command, rest) = command.split_once(' ').unwrap();
        scratch.run(&format!("./unspool {command} -o out.pb.gz {rest}"));
        Self::written(scratch)
    }

    /// Those in `out.pb.gz`.
    fn written(scratch: &Scratch) -> Self {
        let report = |options| {
            let text = format!("./unspool report out.pb.gz {options} --format folded -o -");
            Folded::parse(&scratch.run(&text))
        };
        Self { all: report(""), php: report("--show php") }
    }

    fn recorded(scratch: &Scratch, arguments: &str) -> Self {
        Self::of(
            scratch,
            &format!("record -F {} {arguments}", if is_emulated() { 97 } else { 999 }),
        )
    }
}

/// A frame's name and file, and its line. An internal function has only a name.
fn parts(frame: &str) -> (&str, Option<u32>) {
    let place = frame.strip_suffix(')').and_then(|rest| rest.rsplit_once(':'));
    place.map_or((frame, None), |(function, line)| (function, line.parse().ok()))
}

#[track_caller]
fn assert_complete(stacks: &Folded, percent: u64) {
    let is_cut = |(frames, _): &&(Vec<String>, u64)| frames[0].starts_with("[incomplete");
    let cut = Folded(stacks.0.iter().filter(is_cut).cloned().collect());
    let (lost, all) = (cut.total(), stacks.total());
    let allowed = 2 + all * (100 - percent) / 100;
    assert!(all >= 30 && lost <= allowed, "{lost} of {all} are incomplete:\n{cut}");
}
