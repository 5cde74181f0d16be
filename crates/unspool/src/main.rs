//! The `unspool` command: parse, call, print.

// These panic on a closed pipe. `stdout::print` and `log::say` do not.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod agent;
mod child;
mod count;
mod debug;
mod doctor;
mod dump;
mod heading;
mod heap;
mod kinds;
mod log;
mod manual;
mod output;
mod record;
mod report;
mod scope;
mod size_arg;
mod source;
mod stdout;
mod swift;
mod target;
mod ticker;
mod time_arg;
mod top;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use unspool_profile::text::printable;

/// A profiler and inspector for Linux. Every stack is complete, or it says why not.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(Box<record::RecordArgs>),
    Top(Box<top::TopArgs>),
    Agent(Box<agent::AgentArgs>),
    Count(count::CountArgs),
    CountTool(count::CountToolArgs),
    Dump(dump::DumpArgs),
    Heap(heap::HeapArgs),
    Swift(swift::SwiftArgs),
    Report(report::ReportArgs),
    Diff(report::diff::DiffArgs),
    Doctor(doctor::DoctorArgs),
    GpuShim(record::gpu::ShimArgs),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

fn main() -> ExitCode {
    log::init();
    output::survive_size_limits();
    // As Valgrind does, this runs its program as whoever it runs as, even under sudo.
    if count::valgrind::is_asked_for() {
        return count::valgrind::run().unwrap_or_else(|error| {
            complain(&error);
            count::valgrind::failure(&error)
        });
    }
    unspool_caller::honour_sudo();
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { failure() } else { ExitCode::SUCCESS };
        }
    };
    let result = match command {
        Command::Doctor(arguments) => arguments.run(),
        Command::Record(arguments) => record::run(&arguments),
        Command::Top(arguments) => arguments.run(),
        Command::Agent(arguments) => arguments.run().map(|()| ExitCode::SUCCESS),
        Command::Heap(arguments) => arguments.run().map(|()| ExitCode::SUCCESS),
        Command::Count(arguments) => arguments.run(),
        Command::CountTool(arguments) => arguments.run(),
        Command::Dump(arguments) => arguments.run().map(|()| ExitCode::SUCCESS),
        Command::Swift(arguments) => arguments.run().map(|()| ExitCode::SUCCESS),
        Command::Report(arguments) => arguments.run(),
        Command::Diff(arguments) => arguments.run(),
        Command::GpuShim(arguments) => arguments.run(),
        Command::Completions(arguments) => arguments.run(Cli::command()),
        Command::Man(arguments) => arguments.run(Cli::command()),
    };
    result.unwrap_or_else(|error| {
        complain(&error);
        failure()
    })
}

fn complain(error: &anyhow::Error) {
    // A message can quote a path or a name from another program.
    let message = format!("{error:#}");
    let lines: Vec<_> = message.lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "unspool: {}", lines.join("\n"));
}

/// The status for a failure of unspool's own. Where it passes on a command's status, it uses one
/// that commands rarely do.
fn failure() -> ExitCode {
    let runs_a_command = std::env::args_os()
        .nth(1)
        .is_some_and(|name| name == "record" || name == "top" || name == "count");
    ExitCode::from(if runs_a_command { 125 } else { 2 })
}
