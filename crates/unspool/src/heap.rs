//! `unspool heap`: what a process holds.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use unspool_heap::{Error, Snapshot, View};
use unspool_profile::text::nanoseconds;

use crate::heading;
use crate::output::OutputArgs;
use crate::target::TargetArgs;

const EXAMPLES: &str = "\
Examples:
  unspool heap 4242                          totals, sizes and the largest types
  unspool heap --retained 4242 -o held.html  who holds the memory, as a table and a flame graph
  unspool heap --why 0x55d0c6a3c6f0 core     how one block is reached
  unspool heap --leaks core                  the blocks that nothing reaches
  unspool heap 4242 -o before.pb.gz          a snapshot to compare with `unspool diff`";

/// How often a process that calls `exec` is opened, and how long it is left alone in between.
const EXEC_ATTEMPTS: u32 = 20;
const EXEC_INTERVAL: Duration = Duration::from_millis(20);

/// Show what the heap holds and who holds it, in a live process or a core file
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct HeapArgs {
    #[command(flatten)]
    target: TargetArgs,

    /// Print each block in use: its address, its usable size, and its type where that is known
    #[arg(long, group = "view", help_heading = heading::PRINT)]
    list: bool,

    /// Print leaked blocks, which no pointer leads to, by type and size
    #[arg(long, group = "view", help_heading = heading::PRINT)]
    leaks: bool,

    /// Print the roots, such as globals and stacks, and the types that keep the most memory alive
    #[arg(long, group = "view", help_heading = heading::PRINT)]
    retained: bool,

    /// Print a shortest chain of pointers from a root to the block that contains this hexadecimal address
    #[arg(long, group = "view", value_name = "ADDRESS", value_parser = address)]
    #[arg(help_heading = heading::PRINT)]
    why: Option<u64>,

    /// Print JSON
    #[arg(long, help_heading = heading::PRINT)]
    json: bool,

    #[command(flatten)]
    output: OutputArgs,
}

impl HeapArgs {
    pub fn run(self) -> Result<()> {
        let printing =
            [(self.json, "--json"), (self.list, "--list"), (self.why.is_some(), "--why")];
        let printing = printing.into_iter().find_map(|(is_given, flag)| is_given.then_some(flag));
        let outputs =
            self.output.open_beside_report(&self.target.files(), &Snapshot::metrics(), printing)?;
        let view = match self.why {
            Some(address) => View::Why(address),
            None if self.list => View::List,
            None if self.leaks => View::Leaks,
            None if self.retained => View::Retained,
            None => View::Summary,
        };
        let (snapshot, pid) = self.snapshot(view)?;
        report_hold(snapshot.held);
        let report = |out: &mut dyn Write| match self.json {
            true => snapshot.write_json(out),
            false => snapshot.write_text(out),
        };
        outputs.write_beside_report(self.json, report, || snapshot.to_profile(), pid)
    }

    /// If the process calls `exec` meanwhile, this reads its new program.
    fn snapshot(&self, view: View) -> Result<(Snapshot, u32)> {
        let mut attempt = 0;
        loop {
            let mut target = self.target.open()?;
            let pid = target.pid;
            attempt += 1;
            match Snapshot::take(&mut target, view) {
                Err(Error::Replaced) if attempt < EXEC_ATTEMPTS => {}
                // The new program may not have come to its first `malloc` yet.
                Err(Error::NoHeap) if (2..EXEC_ATTEMPTS).contains(&attempt) => {}
                result => {
                    let context = || format!("cannot read the heap of process {pid}");
                    return Ok((result.with_context(context)?, pid));
                }
            }
            std::thread::sleep(EXEC_INTERVAL);
        }
    }
}

fn address(text: &str) -> Result<u64, &'static str> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or(text);
    u64::from_str_radix(digits, 16).map_err(|_| "an address is hexadecimal, as in 0x55d0c6a3c6f0")
}

/// Says how long a live process was stopped.
pub fn report_hold(held: Option<Duration>) {
    if let Some(time) = held {
        let time = nanoseconds(time.as_nanos() as f64);
        let _ = writeln!(io::stderr(), "unspool: held the process still for {time}");
    }
}
