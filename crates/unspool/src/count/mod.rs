//! `unspool count`, `unspool count-tool`, and unspool under the name `valgrind`.

mod flags;
mod table;
pub mod valgrind;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint, value_parser};
use unspool_count::{Options, ProgramPattern, Session, Summary, metrics};
use unspool_profile::text::grouped;

use self::flags::{DEFAULT_FILE, Flags};
use crate::child::{Signals, exit_code};
use crate::debug::DebugArgs;
use crate::heading;
use crate::log::say;
use crate::output::{Fallback, OutputArgs};

const EXAMPLES: &str = "\
Examples:
  unspool count -- ./parser input.json               write callgrind.out.PID
  unspool count -o out.html -- ./parser input.json   draw the counts by call path
  unspool count --cache-sim=yes -- ./parser input.json   count cache misses too
  unspool count --only '*.test' --toggle-collect '*.BenchmarkSort' -- go test -bench Sort";

/// Count a command's instructions and calls, exactly
///
/// The command runs under Valgrind, with all that it starts. Without -o, each process gets a file
/// called callgrind.out.PID. Through a link named valgrind, unspool takes the command line of
/// `valgrind --tool=callgrind`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct CountArgs {
    /// The command to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    /// Count only programs that match GLOB, and run the others at full speed; may be repeated
    ///
    /// GLOB is for the program's file name or, if it has a slash, for the end of its path.
    #[arg(long, value_name = "GLOB", help_heading = table::SELECTION)]
    only: Vec<ProgramPattern>,

    #[command(flatten)]
    callgrind: CallgrindArgs,

    #[command(flatten)]
    output: OutputArgs,

    /// Do not print the total
    #[arg(short, long, action = ArgAction::Count, help_heading = heading::PRINT)]
    quiet: u8,

    #[arg(short, long, hide = true, action = ArgAction::Count)]
    verbose: u8,

    #[command(flatten)]
    debug: DebugArgs,
}

impl CountArgs {
    /// Runs the command, and returns its status.
    pub fn run(self) -> Result<ExitCode> {
        unspool_caller::become_caller()?;
        let mut flags = Flags::for_count();
        self.callgrind.0.iter().try_for_each(|(name, value)| flags.apply(name, value))?;
        flags.verbosity = i32::from(self.verbose) - i32::from(self.quiet);
        let (children, is_quiet) = (&flags.children, flags.verbosity < 0);
        let skips = children.skip.len() + children.skip_by_argument.len();
        ensure!(
            self.only.is_empty() || children.follow && skips == 0,
            "--only chooses the programs by itself, so it takes no --trace-children=no and no skips"
        );
        let outputs = match flags.file {
            Some(_) if !self.output.is_given() => self.output.open(Fallback::Nothing),
            _ => self.output.open(Fallback::File(DEFAULT_FILE)),
        };
        let outputs = outputs?.irreplaceable();
        let metric = outputs.find_metric(&metrics(&flags.settings()))?.unwrap_or(0);
        let options = flags.open(self.debug.search()?)?;
        let options = Options { outputs: outputs.files, metric, only: self.only, ..options };
        let session = Session::start(options, &self.command)?;
        let (signals, was_stopped) = (Signals::catch()?, Arc::default());
        signals.also_set(&was_stopped)?;
        signals.forward(session.pid());
        let (status, summary) = session.finish(&was_stopped)?;
        if !is_quiet {
            say(&format!("unspool: {}", describe(&summary)));
        }
        Ok(exit_code(status))
    }
}

fn describe(summary: &Summary) -> String {
    const LISTED: usize = 3;
    let names = summary.files.iter().take(LISTED).map(|path| path.to_string_lossy());
    let mut files = names.collect::<Vec<_>>().join(", ");
    if summary.files.len() > LISTED {
        files += &format!(" and {} more", summary.files.len() - LISTED);
    }
    let processes = match summary.processes {
        1 => String::new(),
        count => format!(" in {count} processes"),
    };
    let bound = if summary.is_partial { "at least " } else { "" };
    let total = grouped(&summary.instructions.to_string());
    format!("{bound}{total} instructions{processes}; wrote {files}")
}

/// The options of [`table`], in the order in which they were given, since that matters to Callgrind.
struct CallgrindArgs(Vec<(&'static str, OsString)>);

impl Args for CallgrindArgs {
    fn augment_args(command: Command) -> Command {
        command.args(table::all().map(|(name, _)| {
            let option = Arg::new(name).long(name).action(ArgAction::Append);
            let option = option.value_parser(value_parser!(OsString));
            match table::shown().find(|(_, row)| row.0 == name) {
                Some((heading, &(_, value, help, _))) => {
                    option.value_name(value).help(help).help_heading(heading)
                }
                None => option.hide(true),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for CallgrindArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for (name, _) in table::all() {
            let values = matches.get_many::<OsString>(name).into_iter().flatten().cloned();
            let indices = matches.indices_of(name).into_iter().flatten();
            given.extend(indices.zip(values).map(|(index, value)| (index, name, value)));
        }
        given.sort_unstable();
        Ok(Self(given.into_iter().map(|(_, name, value)| (name, value)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

/// Build the second executable that count needs, and put it beside this one
///
/// It is built from the sources that `cargo install` built unspool from, and from Valgrind's
/// libraries. If pkg-config does not find those, Debian's are installed.
#[derive(Args)]
#[command(after_help = "\
Examples:
  unspool count-tool
  PKG_CONFIG_PATH=/opt/valgrind/lib/pkgconfig unspool count-tool   with another Valgrind")]
pub struct CountToolArgs {}

impl CountToolArgs {
    pub fn run(self) -> Result<ExitCode> {
        unspool_caller::become_caller()?;
        let (tool, core) = (unspool_count::install_tool()?, unspool_count::core_version()?);
        say(&format!("unspool: wrote {}, with the core of {core}", tool.display()));
        Ok(ExitCode::SUCCESS)
    }
}
