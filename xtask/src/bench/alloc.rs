//! What recording allocations costs, beside heaptrack.

use anyhow::{Context, Result};

use super::Bench;
use super::measure::{Spread, compare};
use crate::install;
use crate::shell::Run;

const RECORD: &str = "$UNSPOOL record --alloc -o out.pb.gz";

/// Prints the cost of a Python script, of one call, and the sizes of the files.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["gcc", "heaptrack", "python3"])?;
    let python = "/usr/bin/python3 $CHECKOUT/xtask/bench/objects.py";
    for allocator in ["pymalloc", "malloc"] {
        println!("Python with PYTHONMALLOC={allocator}");
        let tools = [("bare", ""), ("unspool", RECORD), ("heaptrack", "heaptrack -o trace")];
        let scripts =
            tools.map(|(name, tool)| (name, format!("PYTHONMALLOC={allocator} {tool} {python}")));
        // heaptrack does not see pymalloc's objects.
        let scripts = scripts.iter().filter(|it| allocator == "malloc" || it.0 != "heaptrack");
        compare(bench, 3, &Vec::from_iter(scripts.map(|(name, script)| (*name, script.as_str()))))?;
    }
    print!("{}", bench.script("du -b out.pb.gz trace.*").read()?);

    bench.script("gcc -O2 $CHECKOUT/xtask/bench/calls.c -o calls").run()?;
    bench.script("gcc -O2 -static $CHECKOUT/xtask/bench/calls.c -o static").run()?;
    let nanoseconds = |line: String| -> Result<f64> {
        bench
            .script(&format!("{line} 2>log"))
            .read()?
            .trim()
            .parse()
            .context("no number was printed")
    };
    for (name, flags, work) in [
        ("a call that is not sampled", "--alloc-interval 64M", "./calls malloc 100000000"),
        ("a call, at the usual interval", "", "./calls malloc 100000000"),
        ("a call under probes", "", "./static malloc 1000000"),
    ] {
        let gain =
            |_| Ok(nanoseconds(format!("{RECORD} {flags} {work}"))? - nanoseconds(work.into())?);
        println!("{name:<32}{} ns more", Spread::of((0..5).map(gain).collect::<Result<Vec<_>>>()?));
    }
    Ok(())
}
