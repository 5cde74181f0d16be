//! `unspool record`, sampling for real. These tests need root.

mod command_line;
mod files;
mod outputs;
mod processes;
mod stacks;
mod unprivileged;
mod waits;

use unspool_testkit::{Folded, Scratch};

pub const RECORD: &str = concat!(env!("CARGO_BIN_EXE_unspool"), " record");

/// Records through BPF. `rest` holds any further flags, and the target.
#[track_caller]
pub fn record(scratch: &Scratch, rest: &str) -> Folded {
    scratch.run(&format!("{RECORD} --backend bpf -o out.folded {rest}"));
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
