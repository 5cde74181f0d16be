//! Summarizing the heap in a core of 10 million blocks.

use anyhow::Result;

use super::Bench;
use super::measure::compare;
use crate::install;
use crate::shell::Run;

/// Compares unspool with reading the core once. The core is in the page cache.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["gcc"])?;
    let dump = "gcc -O2 -pthread $W/heap/census.c -o census; ln -s /dev/null live; \
                ln -s /dev/null freed; ulimit -c unlimited; coproc { exec ./census 10000000; }; \
                read -r -u $COPROC; kill -ABRT $COPROC_PID; wait; mv core* heap; cat heap >/dev/null";
    bench.script(dump).run()?;
    let scripts = [
        ("cat", "cat heap"),
        ("unspool", "$UNSPOOL heap heap"),
        ("unspool --list", "$UNSPOOL heap --list heap"),
        ("unspool --leaks", "$UNSPOOL heap --leaks heap"),
    ];
    compare(bench, 3, &scripts)?;
    bench.script("rm heap").run()
}
