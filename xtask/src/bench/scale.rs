//! How the cost of recording grows when the job is ten times as large.

use anyhow::Result;

use super::Bench;
use super::measure::{Spread, own_cost};
use crate::install;
use crate::shell::Run;

/// A program with `$N` thousand functions, each of which runs for a moment.
const WIDE: &str = r#"
awk -v n=$((N * 1000)) 'BEGIN {
    for (i = 0; i < n; i++) printf "void f%d(void) { for (int i = 0; i < 30000; i++) continue; }\n", i
    printf "int main(void) {"; for (i = 0; i < n; i++) printf "f%d();\n", i; print "}"
}' | gcc -g -x c - -o wide$N
"#;

/// What grows, and a command whose size goes with `$N`.
const JOBS: [(&str, &str); 5] = [
    ("duration", "./load $((N * 300)) 30 1"),
    ("threads", "./load $((N * 300)) 30 $((N * 20))"),
    ("processes", r#"sh -c "for i in $(seq -s ' ' $((N * 20))); do ./load 15 30 1; done""#),
    ("binary size", "./wide$N"),
    ("stack depth", "./load 2000 $((N * 60)) 1"),
];

/// Records each job at two sizes, and prints unspool's own time and memory.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["gcc", "time"])?;
    bench.script("gcc -O2 -pthread $CHECKOUT/xtask/bench/load.c -o load").run()?;
    bench.script(&format!("for N in 5 50; do {WIDE} done")).run()?;
    println!(
        "{:<14}{:>8}{:>22}{:>10}{:>22}",
        "ten times the", "CPU s", "grows by", "peak MiB", "grows by"
    );
    for (name, job) in JOBS {
        let cost =
            |size| own_cost(bench, &format!("N={size}; $UNSPOOL record -o out.pb.gz --"), job);
        let pairs: Vec<_> = (0..3).map(|_| Ok((cost(5)?, cost(50)?))).collect::<Result<_>>()?;
        let cpu = Spread::of(pairs.iter().map(|(usual, large)| large.cpu / usual.cpu));
        let memory = Spread::of(pairs.iter().map(|(usual, large)| large.memory / usual.memory));
        let (usual, _) = pairs[0];
        println!("{name:<14}{:>8.2}{cpu:>22}{:>10.0}{memory:>22}", usual.cpu, usual.memory);
    }
    Ok(())
}
