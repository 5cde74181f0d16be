//! What a frame costs in the kernel, and how fast and how small the rules come out.

use anyhow::{Context, Result};

use super::Bench;
use super::measure::Spread;
use super::usage::{field, time_bpf};
use crate::cargo::cargo;
use crate::install;
use crate::shell::Run;

const FEW: u32 = 2;
const MANY: u32 = 1000;

/// Samples a shallow stack and a deep one, and compiles all the rules of two libraries.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["gcc"])?;
    bench.script("gcc -O2 -pthread $CHECKOUT/xtask/bench/load.c -o load").run()?;
    let _timing = time_bpf()?;
    let pair = |_| Ok((sample_cost(bench, FEW)?, sample_cost(bench, MANY)?));
    let costs: Vec<_> = (0..5).map(pair).collect::<Result<_>>()?;
    let each = costs.iter().map(|(few, many)| (many - few) / f64::from(MANY - FEW));
    println!("ns in BPF for a shallow stack: {}", Spread::of(costs.iter().map(|cost| cost.0)));
    println!("ns for each further frame:     {}", Spread::of(each));

    let libraries =
        bench.script(r"ldd $(command -v clang) | grep -Eo '/\S*lib(LLVM|c\.so)\S*'").read()?;
    let mut compile = cargo();
    compile.args(["run", "--quiet", "--release", "--locked", "--package", "unspool-runtimes"]);
    compile.args(["--example", "compile_rules"]).args(libraries.lines()).run()
}

/// The nanoseconds that the timer's program takes for a stack with about so many `frames`.
fn sample_cost(bench: &Bench, frames: u32) -> Result<f64> {
    let inspect = r#"cat $(grep -l "^prog_type:.7$" /proc/$PPID/fdinfo/*)"#;
    let script = format!(
        "$UNSPOOL record --backend bpf -F 1999 -o out.folded -- \
         sh -c './load 2000 {frames} 1; {inspect}' 2>log"
    );
    let info = bench.script(&script).read()?;
    let counted = field(&info, "run_time_ns").zip(field(&info, "run_cnt"));
    counted.map(|(time, runs)| time / runs).context("the kernel has not timed the program")
}
