//! Reading asyncio's tasks: a snapshot of 100,000, and a recording of 10,000.

use anyhow::Result;

use super::Bench;
use super::measure::compare;
use crate::install;
use crate::shell::Run;

/// Times a snapshot, and compares a recording with one that leaves the tasks out.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["python3"])?;
    for count in [100_000, 10_000] {
        let start = format!(
            "/usr/bin/python3 $W/causes/tasks.py {count} >ready & echo $! >pid; \
             until [ -s ready ]; do sleep 0.2; done"
        );
        bench.script(&start).run()?;
        let scripts = match count {
            100_000 => {
                [("dump", "$UNSPOOL dump $(<pid)"), ("dump --json", "$UNSPOOL dump --json $(<pid)")]
            }
            _ => [
                ("10 s of --wall", "$UNSPOOL record --wall -d 10 -o out.pb.gz -p $(<pid)"),
                ("with --tasks", "$UNSPOOL record --wall --tasks -d 10 -o out.pb.gz -p $(<pid)"),
            ],
        };
        let result = compare(bench, 3, &scripts);
        bench.script("kill $(<pid); rm ready").run()?;
        result?;
    }
    Ok(())
}
