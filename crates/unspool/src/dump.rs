//! `unspool dump`: every thread's stack.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use clap::Args;
use unspool_dump::{Hold, Modules, Snapshot, Stopping};
use unspool_profile::text::nanoseconds;
use unspool_target::Error;

use crate::heading;
use crate::output::OutputArgs;
use crate::stdout::print;
use crate::target::TargetArgs;

const EXAMPLES: &str = "\
Examples:
  unspool dump 4242                           a live process, which runs on
  unspool dump core --exe ./server            a core file
  coredumpctl dump | unspool dump --json -    the last crash, for a script";

/// Print every thread's stack, from a live process or a core file
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DumpArgs {
    #[command(flatten)]
    target: TargetArgs,

    /// Do not stop any thread; those that are running then show no frames
    #[arg(long, help_heading = heading::EXAMINE)]
    nonblocking: bool,

    /// Show each frame's arguments and local variables, which can hold secrets
    #[arg(long, conflicts_with = "modules", help_heading = heading::PRINT)]
    values: bool,

    /// List each program and library, its build ID, and whether it was found
    #[arg(long, conflicts_with_all = ["outputs", "format", "metric"])]
    #[arg(help_heading = heading::PRINT)]
    modules: bool,

    /// Print JSON
    #[arg(long, help_heading = heading::PRINT)]
    json: bool,

    #[command(flatten)]
    output: OutputArgs,
}

impl DumpArgs {
    pub fn run(self) -> Result<()> {
        let printing = self.json.then_some("--json");
        let outputs =
            self.output.open_beside_report(&self.target.files(), &Snapshot::metrics(), printing)?;
        let mut target = self.target.open()?;
        if self.modules {
            let modules = Modules::of(&target);
            return print(|out| match self.json {
                true => modules.write_json(out),
                false => modules.write_text(out, wants_colour()),
            });
        }
        let (pid, stopping) =
            (target.pid, if self.nonblocking { Stopping::Never } else { Stopping::AsNeeded });
        let snapshot = Snapshot::take(&mut target, stopping, self.values).map_err(|error| {
            let is_traced = matches!(error, Error::AlreadyTraced { .. });
            let remedy = if is_traced { "; detach that, or use --nonblocking" } else { "" };
            anyhow::anyhow!("cannot dump process {pid}: {error}{remedy}")
        })?;
        summarize(&snapshot, stopping);
        let report = |out: &mut dyn Write| match self.json {
            true => snapshot.write_json(out),
            false => snapshot.write_text(out, wants_colour()),
        };
        outputs.write_beside_report(self.json, report, || snapshot.to_profile(), pid)
    }
}

fn summarize(snapshot: &Snapshot, stopping: Stopping) {
    let all = snapshot.threads.len();
    let unseen = snapshot.threads.iter().filter(|stack| stack.needs_a_stop()).count();
    let say = |summary: String| drop(writeln!(io::stderr(), "unspool: {summary}"));
    let Some(Hold { threads, time }) = snapshot.hold else { return };
    if threads > 0 {
        let time = nanoseconds(time.as_nanos() as f64);
        say(format!("stopped {threads} of {all} threads for {time}"));
    }
    if unseen > 0 {
        let obstacle = match stopping {
            Stopping::Never => "stopping their threads",
            Stopping::AsNeeded => "cutting their system calls short, unless unspool may use BPF",
        };
        say(format!("{unseen} of {all} stacks cannot be read in full without {obstacle}"));
    }
}

fn wants_colour() -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    io::stdout().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}
