//! `unspool record`, sampling for real. These tests need root.

mod cgroups;
mod command_line;
mod conventions;
mod events;
mod files;
mod mishaps;
mod outputs;
mod processes;
mod stacks;
mod totals;
mod unprivileged;
mod waits;

use unspool_testkit::{Folded, Running, Scratch};

pub const RECORD: &str = concat!(env!("CARGO_BIN_EXE_unspool"), " record");

/// Records through BPF. `rest` holds any further flags, and the target.
#[track_caller]
pub fn record(scratch: &Scratch, rest: &str) -> Folded {
    scratch.run(&format!("{RECORD} --backend bpf -o out.folded {rest}"));
    Folded::parse(&scratch.read("out.folded"))
}

/// Starts to record into `out.folded`, and waits until sampling has begun.
#[track_caller]
pub fn start(scratch: &Scratch, rest: &str) -> Running {
    let script = format!("UNSPOOL_LOG=debug exec {RECORD} -o out.folded {rest} 2>&1");
    let (mut recorder, mut said) = (Running::new(scratch.command(&script)), String::new());
    while !said.ends_with("sampling has begun") {
        assert!(recorder.child.try_wait().unwrap().is_none(), "{said}");
        said = format!("{said}\n{}", recorder.line());
    }
    recorder
}

/// Records a target that is not a command, for as long as the script `work` runs.
#[track_caller]
pub fn during(scratch: &Scratch, rest: &str, work: &str) -> Folded {
    let mut recorder = start(scratch, rest);
    scratch.run(&format!("{work} && kill -INT {}", recorder.pid()));
    assert!(recorder.child.wait().unwrap().success());
    Folded::parse(&scratch.read("out.folded"))
}

/// A folder with `program` built by `compiler`, optimized and without frame pointers.
#[track_caller]
pub fn built(compiler: &str, program: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build(&format!(
        "{compiler} -O2 -fomit-frame-pointer -pthread $W/{program}.c -o {program}"
    ));
    scratch
}

pub fn build_plugin(scratch: &Scratch, name: &str, pad: u32) {
    scratch.build(&format!(
        "gcc -O2 -shared -fPIC -DNAME={name} -DPAD={pad} $W/plugin.c -o {name}.so"
    ));
}

pub const PLAIN: &str = "^ _start * main outer inner spin";

/// One metric of `out.pb.gz`.
#[track_caller]
pub fn metric(scratch: &Scratch, name: &str) -> Folded {
    let report = format!("{} report out.pb.gz --format folded -o -", crate::UNSPOOL);
    Folded::parse(&scratch.run(&format!("{report} --metric '{name}'")))
}

/// Records into `out.pb.gz`. Returns all that the program and unspool have printed.
#[track_caller]
pub fn save(scratch: &Scratch, rest: &str) -> String {
    scratch.run(&format!("{RECORD} -o out.pb.gz {rest} 2>&1"))
}

/// Work for [`during`]: lets a waiting workload run, and waits until it is done.
pub const GO: &str = "touch go; until test -e done; do sleep 0.05; done";

/// Whether a process has a breakpoint in a file with this name, which makes a page of its code private.
pub fn is_probed(pid: u32, file: &str) -> bool {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    let mut lines = maps.lines().skip_while(|line| !(line.contains("r-xp") && line.contains(file)));
    !lines.find(|line| line.starts_with("Anonymous:")).unwrap().ends_with(" 0 kB")
}
