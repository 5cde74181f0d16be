//! What recording a C++ compile and naming its frames adds to the compile.

use anyhow::Result;

use super::Bench;
use super::measure::compare;
use crate::install;

const COMPILE: &str = "clang++ -O2 -c $CHECKOUT/xtask/demo.cc";

/// Compares unspool with perf's DWARF mode, both at 499 Hz and with empty caches.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["linux-perf"])?;
    let unspool = format!("rm -rf .cache; $UNSPOOL record -o out.folded -- {COMPILE}");
    let perf = format!(
        "perf record -qN -F 499 -e cpu-clock --call-graph dwarf,65528 -- {COMPILE} && \
         perf script --no-inline"
    );
    compare(bench, 5, &[("unprofiled", COMPILE), ("unspool", &unspool), ("perf-dwarf", &perf)])?;
    Ok(())
}
