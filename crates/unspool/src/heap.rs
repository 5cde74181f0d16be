//! `unspool heap`: what a process holds.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use unspool_heap::{Snapshot, View};
use unspool_profile::text::nanoseconds;
use unspool_profile::{Destination, Output};

use crate::output::{Fallback, OutputArgs};
use crate::stdout::print;
use crate::target::TargetArgs;

const EXAMPLES: &str = "\
Examples:
  unspool heap 4242                  totals, arenas, sizes and the largest types
  unspool heap --leaks core          the blocks that nothing reaches
  unspool heap 4242 -o before.pb.gz  a snapshot to compare with `unspool diff`";

/// Show what glibc's malloc holds, in a live process or a core file
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct HeapArgs {
    #[command(flatten)]
    target: TargetArgs,

    /// Print each block in use: its address, its usable size, and its type where that is known
    #[arg(long, conflicts_with = "leaks")]
    list: bool,

    /// Print the blocks that nothing reaches, by type and size
    #[arg(long)]
    leaks: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    output: OutputArgs,
}

impl HeapArgs {
    pub fn run(self) -> Result<()> {
        let outputs = self.output.open(Fallback::Nothing)?;
        outputs.spare(&self.target.files())?;
        outputs.find_metric(&Snapshot::metrics())?;
        let is_stdout =
            |file: &Output| Destination::of(&file.path(0)).is_ok_and(|to| to.is_stdout());
        let takes_stdout = outputs.files.iter().any(is_stdout);
        ensure!(
            !(takes_stdout && (self.json || self.list)),
            "{} and the profile cannot both go to standard output",
            if self.json { "--json" } else { "--list" }
        );
        let view = match (self.list, self.leaks) {
            (true, _) => View::List,
            (_, true) => View::Leaks,
            _ => View::Summary,
        };
        let mut target = self.target.open()?;
        let pid = target.pid;
        let snapshot = Snapshot::take(&mut target, view)
            .with_context(|| format!("cannot read the heap of process {pid}"))?;
        report_hold(snapshot.held);
        // Whichever fails, the other is still written: the moment does not come back.
        let printed = match (self.json, takes_stdout) {
            (true, _) => print(|out| snapshot.write_json(out)),
            (false, false) => print(|out| snapshot.write_text(out)),
            (false, true) => Ok(()),
        };
        if !outputs.files.is_empty() {
            outputs.write(&snapshot.to_profile(), pid)?;
        }
        printed
    }
}

/// Says how long a live process was stopped.
pub fn report_hold(held: Option<Duration>) {
    if let Some(time) = held {
        let time = nanoseconds(time.as_nanos() as f64);
        let _ = writeln!(io::stderr(), "unspool: held the process still for {time}");
    }
}
