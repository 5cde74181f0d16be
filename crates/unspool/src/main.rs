//! The `unspool` command: parse, call, print.

mod log;
#[allow(dead_code, reason = "each command uses a part of it")]
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A profiler and inspector for Linux. Every stack is complete, or it says why not.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

fn main() -> ExitCode {
    log::init();
    match Cli::try_parse() {
        Ok(cli) => match cli.command {},
        Err(error) => error.exit(),
    }
}
