//! What `unspool count` costs beside Callgrind, whether they agree, and how well counts repeat.

use std::fs;

use anyhow::{Context, Result};

use super::Bench;
use super::measure::{Spread, compare};
use crate::shell::Run;
use crate::{count_tool, install};

const INPUTS: &str = r#"
seq 200000 | awk '{ print $1 * 2654435761 % 1000003, "w" $1 * 7919 % 5003 }' > lines
head -c 600000 lines > fewer
printf 'def f(x): return x * 3 %% 7\nt = 0\nfor i in range(1000000): t += f(i)\n' > loop.py
"#;

const WORKLOADS: [(&str, &str); 4] = [
    ("gzip", "gzip -c lines"),
    ("xz", "xz -c fewer"),
    ("sort", "sort --parallel=1 lines"),
    ("Python", "/usr/bin/python3 loop.py"),
];

const ENVIRONMENT: &str = "LC_ALL=C.UTF-8 PYTHONHASHSEED=0";
const ROUNDS: usize = 3;
const REPEATS: usize = 10;

/// Runs each workload under both tools, and then a Go benchmark again and again.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["python3", "valgrind", "xz-utils"])?;
    count_tool::run(None)?;
    bench.script(INPUTS).run()?;
    let mut product = 1.0;
    for (name, command) in WORKLOADS {
        let callgrind =
            format!("valgrind.bin --tool=callgrind --callgrind-out-file=theirs {command}");
        let unspool = format!("$UNSPOOL count -o callgrind.out -- {command}");
        let [callgrind, unspool] = [callgrind, unspool].map(|line| format!("{ENVIRONMENT} {line}"));
        println!("{name}");
        let costs = compare(bench, ROUNDS, &[("callgrind", &callgrind), ("unspool", &unspool)])?;
        let ratios = costs[1].iter().zip(&costs[0]).map(|(ours, theirs)| ours.cpu / theirs.cpu);
        product *= Spread::of(ratios).median;
        let (ours, theirs) = (total(bench, "callgrind.out")?, total(bench, "theirs")?);
        println!("{ours} instructions, {:+.4}% from Callgrind's\n", 100.0 * (ours / theirs - 1.0));
    }
    println!("geometric mean of CPU ratios: {:.2}\n", product.powf(1.0 / WORKLOADS.len() as f64));
    repeatability(bench)
}

fn repeatability(bench: &Bench) -> Result<()> {
    let go = install::environment("go")?.join("bin/go");
    let build =
        format!("go='{}' out=$PWD; cd $W/count/bench; $go test -c -o $out/tree.test", go.display());
    bench.script(&build).run()?;
    for (name, environment) in [("Walk", ""), ("Build", ""), ("Build", "GOGC=off")] {
        let count = format!(
            "{environment} $UNSPOOL count -o callgrind.out --toggle-collect '*.Benchmark{name}' \
             ./tree.test -test.bench {name} -test.benchtime 200x &> log"
        );
        let once = |_| bench.script(&count).run().and_then(|()| total(bench, "callgrind.out"));
        let Spread { low, median, high } =
            Spread::of((0..REPEATS).map(once).collect::<Result<Vec<_>>>()?);
        let range = 100.0 * (high - low) / median;
        println!("Go {name:<5} {environment:<8} median {median:>11.0}, range {range:.4}% of it");
    }
    Ok(())
}

fn total(bench: &Bench, file: &str) -> Result<f64> {
    let text = fs::read_to_string(bench.folder.join(file))?;
    let total = text.lines().rev().find_map(|line| line.strip_prefix("totals: "));
    Ok(total.with_context(|| format!("{file} has no total"))?.trim().parse()?)
}
