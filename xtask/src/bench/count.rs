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
const REPEATS: usize = 10;

/// The options for both tools, and the number of rounds. Callgrind takes a minute for a round with caches.
const SETTINGS: [(&str, usize); 2] =
    [("--cache-sim=no", 3), ("--I1=32768,8,64 --D1=32768,8,64 --LL=8388608,16,64", 1)];

/// Runs each workload under both tools, and then a Go benchmark again and again.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["python3", "valgrind", "xz-utils"])?;
    count_tool::run(None)?;
    bench.script(INPUTS).run()?;
    for (options, rounds) in SETTINGS {
        let mut product = 1.0;
        for (name, command) in WORKLOADS {
            println!("{name} {options}");
            product *= side_by_side(bench, &format!("{options} {command}"), rounds)?;
        }
        let mean = product.powf(1.0 / WORKLOADS.len() as f64);
        println!("geometric mean of CPU ratios with {options}: {mean:.2}\n");
    }
    repeatability(bench)
}

/// Prints the times and the totals, and returns the ratio of CPU times.
fn side_by_side(bench: &Bench, arguments: &str, rounds: usize) -> Result<f64> {
    let [callgrind, unspool] = [
        "valgrind.bin --tool=callgrind --callgrind-out-file=theirs",
        "$UNSPOOL count -o callgrind.out",
    ]
    .map(|tool| format!("{ENVIRONMENT} {tool} {arguments}"));
    let costs = compare(bench, rounds, &[("callgrind", &callgrind), ("unspool", &unspool)])?;
    let (ours, theirs) = (totals(bench, "callgrind.out")?, totals(bench, "theirs")?);
    for ((event, ours), (_, theirs)) in ours.iter().zip(theirs) {
        println!("{event:<5}{ours:>14}, {:+.4}% from Callgrind's", 100.0 * (ours / theirs - 1.0));
    }
    println!();
    let ratios = costs[1].iter().zip(&costs[0]).map(|(ours, theirs)| ours.cpu / theirs.cpu);
    Ok(Spread::of(ratios).median)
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
        let once =
            |_| bench.script(&count).run().and_then(|()| Ok(totals(bench, "callgrind.out")?[0].1));
        let Spread { low, median, high } =
            Spread::of((0..REPEATS).map(once).collect::<Result<Vec<_>>>()?);
        let range = 100.0 * (high - low) / median;
        println!("Go {name:<5} {environment:<8} median {median:>11.0}, range {range:.4}% of it");
    }
    Ok(())
}

/// Each event of a Callgrind file, and its total.
fn totals(bench: &Bench, file: &str) -> Result<Vec<(String, f64)>> {
    let text = fs::read_to_string(bench.folder.join(file))?;
    let [events, totals] = ["events: ", "totals: "].map(|key| {
        let words = text.lines().find_map(|line| line.strip_prefix(key)).map(str::split_whitespace);
        words.with_context(|| format!("{file} has no `{key}`"))
    });
    events?.zip(totals?).map(|(event, total)| Ok((event.to_owned(), total.parse()?))).collect()
}
