//! Printing the stacks of a core with 1,000 threads of 30 frames each.

use anyhow::Result;

use super::Bench;
use super::measure::compare;
use crate::install;
use crate::shell::Run;

/// Compares unspool with gdb and elfutils, and with itself on a core that is 1 GB larger.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["elfutils", "gcc", "gdb"])?;
    bench.script("gcc -O2 -g -pthread $W/states.c -o states").run()?;
    for (name, megabytes) in [("small", 0), ("large", 1024)] {
        let dump = format!(
            "ulimit -c unlimited; coproc {{ exec ./states crowd 1000 {megabytes}; }}; \
             read -r -u $COPROC; sleep 1; kill -ABRT $COPROC_PID; wait; mv core* {name}"
        );
        bench.script(&dump).run()?;
    }
    let scripts = [
        ("gdb", "gdb -nx -batch -ex 'thread apply all bt' states small"),
        ("eu-stack", "eu-stack -s -i --core small"),
        ("unspool", "$UNSPOOL dump small"),
        ("unspool --json", "$UNSPOOL dump --json small"),
        ("unspool, +1 GB", "$UNSPOOL dump large"),
    ];
    compare(bench, 5, &scripts)?;
    bench.script("rm small large").run()
}
