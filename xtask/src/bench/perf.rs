//! `report` against `perf script`, on a recording with copied stacks.

use anyhow::Result;

use super::Bench;
use super::measure::compare;
use crate::install;
use crate::shell::Run;

/// Both unwind and name one recording of a compile.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["linux-perf"])?;
    let record = "perf record -qN -o perf.data -m 16M -F 997 -e cpu-clock --call-graph dwarf,32768";
    bench
        .script(&format!("{record} -- clang++ -O2 -include regex -c $CHECKOUT/xtask/demo.cc"))
        .run()?;
    let tools = [
        // With inlined calls, which unspool shows, perf takes minutes.
        ("perf script", "perf script --no-inline"),
        ("unspool", "$UNSPOOL report perf.data -o -"),
    ];
    compare(bench, 3, &tools).map(drop)
}
