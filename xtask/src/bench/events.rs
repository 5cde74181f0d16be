//! What an event's stack costs beside perf's, and what `top` costs.

use anyhow::{Context, Result};

use super::Bench;
use super::measure::{Spread, measure};
use crate::install;
use crate::shell::Run;

const EVENT: &str = "-e syscalls:sys_enter_write -c 1";
const COUNTS: [u32; 2] = [1000, 41_000];

/// Prints all the CPU time that one more event adds, and `top`'s share of a core.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["gcc", "linux-perf", "util-linux"])?;
    bench.script("gcc -O2 $CHECKOUT/xtask/bench/calls.c -o calls").run()?;
    // perf needs tracefs, which is mounted for it alone.
    let perf =
        "unshare --mount sh -c 'mount -t tracefs none /sys/kernel/tracing; exec \"$@\"' - perf";
    let perf_record = format!("{perf} record -m 4096 --call-graph dwarf {EVENT} -o perf.data --");
    let per_event = |before: &str, after: &str| -> Result<f64> {
        let cpu = |count| {
            let script = format!("({before} ./calls write {count} {after}) >/dev/null 2>log");
            measure(&mut bench.script(&script)).map(|cost| cost.cpu)
        };
        Ok((cpu(COUNTS[1])? - cpu(COUNTS[0])?) * 1e6 / f64::from(COUNTS[1] - COUNTS[0]))
    };
    for (name, before, after) in [
        ("unspool record", &*format!("$UNSPOOL record {EVENT} -o out.pb.gz"), ""),
        ("perf record, which only copies", &perf_record, ""),
        ("perf record and perf report", &perf_record, "&& perf report -f --stdio --no-inline"),
    ] {
        let costs = (0..3).map(|_| Ok(per_event(before, after)? - per_event("", "")?));
        println!("{name:<32}{} µs an event", Spread::of(costs.collect::<Result<Vec<_>>>()?));
    }
    bench.script("rm perf.data*").run()?;

    bench.script("gcc -O2 -pthread $W/shapes.c -o shapes").run()?;
    let script = "./shapes plain 70000 & busy=$!; $UNSPOOL top -p $busy >/dev/null & top=$!
        look() { cut -d' ' -f1 /proc/$top/schedstat; grep -Po 'RssAnon:\\s*\\K\\d+' /proc/$top/status; }
        sleep 15; look; sleep 45; look; kill $busy; wait $top";
    let figures = bench.script(script).read()?;
    let figures: Vec<f64> = figures.lines().map(str::parse).collect::<Result<_, _>>()?;
    let [cpu, memory, later_cpu, later_memory] =
        figures.try_into().ok().context("top has ended")?;
    let share = (later_cpu - cpu) / 45e9 * 100.0;
    println!(
        "top: {share:.2}% of a core; {memory} kB after 15 s, and {later_memory} kB after 60 s"
    );
    Ok(())
}
