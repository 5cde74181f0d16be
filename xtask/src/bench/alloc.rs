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
    // The script's own time varies by more than unspool adds, so that pair runs most often.
    for (allocator, rounds, name, tool) in [
        ("pymalloc", 3, "unspool", RECORD),
        ("malloc", 11, "unspool", RECORD),
        ("malloc", 1, "heaptrack", "heaptrack -o trace"),
    ] {
        println!("Python with PYTHONMALLOC={allocator}");
        let [bare, recorded] =
            ["", tool].map(|it| format!("PYTHONMALLOC={allocator} {it} {python}"));
        compare(bench, rounds, &[("bare", &bare), (name, &recorded)])?;
    }
    print!("{}", bench.script("du -b out.pb.gz trace.*").read()?);

    bench.script("gcc -O2 $CHECKOUT/xtask/bench/calls.c -o calls").run()?;
    bench.script("gcc -O2 -static $CHECKOUT/xtask/bench/calls.c -o static").run()?;
    println!("A run, and one that is ten times as long");
    let [short, long] = [("short", 100), ("long", 1000)].map(|(name, millions)| {
        format!("$UNSPOOL record --alloc -o {name}.pb.gz ./calls malloc {millions}000000")
    });
    compare(bench, 1, &[("short", &short), ("long", &long)])?;
    print!("{}", bench.script("du -b short.pb.gz long.pb.gz").read()?);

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
