//! `unspool count`.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, Args, ValueHint};
use unspool_count::{FunctionPattern, Options, ProgramPattern, Session, Summary, metric};
use unspool_profile::text::{grouped, printable};

use crate::child::{Signals, exit_code};
use crate::debug::DebugArgs;
use crate::output::{Fallback, OutputArgs};

const EXAMPLES: &str = "\
Examples:
  unspool count -- ./parser input.json               write callgrind.out.PID
  unspool count -o out.html -- ./parser input.json   draw the counts by call path
  unspool count --only '*.test' --toggle-collect '*.BenchmarkSort' -- go test -bench Sort";

/// Count a command's instructions and calls, exactly
///
/// The command runs under Valgrind, with all that it starts. Without -o, each process gets a file
/// called callgrind.out.PID.
#[derive(Args)]
#[command(after_help = EXAMPLES, args(callgrind_options()))]
pub struct CountArgs {
    #[command(flatten)]
    output: OutputArgs,

    /// Count only during calls of FUNCTION, in which * and ? are wildcards; may be repeated
    ///
    /// Collection is toggled when the function is entered and when it is left, for that thread or
    /// goroutine alone.
    #[arg(long, value_name = "FUNCTION")]
    toggle_collect: Vec<FunctionPattern>,

    /// Count only programs that match GLOB, and run the others at full speed; may be repeated
    ///
    /// GLOB is for the program's file name or, if it has a slash, for the end of its path.
    #[arg(long, value_name = "GLOB")]
    only: Vec<ProgramPattern>,

    /// Whether collection starts on [default: yes, unless there is --toggle-collect]
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no(), hide_possible_values = true)]
    collect_atstart: Option<bool>,

    /// With no, count nothing until CALLGRIND_START_INSTRUMENTATION [default: yes]
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no(), hide_possible_values = true)]
    instr_atstart: Option<bool>,

    #[command(flatten)]
    debug: DebugArgs,

    /// The command to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl CountArgs {
    /// Runs the command, and returns its status.
    pub fn run(self) -> Result<ExitCode> {
        unspool_caller::become_caller()?;
        let outputs = self.output.open(Fallback::File("callgrind.out.%p"))?.irreplaceable();
        outputs.find_metric(&[metric()])?;
        let options = Options {
            outputs: outputs.files,
            collect_at_start: self.collect_atstart.unwrap_or(self.toggle_collect.is_empty()),
            instrument_at_start: self.instr_atstart.unwrap_or(true),
            toggles: self.toggle_collect,
            only: self.only,
            search: Arc::new(self.debug.search()?),
        };
        let session = Session::start(options, &self.command)?;
        let (signals, was_stopped) = (Signals::catch()?, Arc::default());
        signals.also_set(&was_stopped)?;
        signals.forward(session.pid());
        let (status, summary) = session.finish(&was_stopped)?;
        let _ = writeln!(std::io::stderr(), "unspool: {}", describe(&summary));
        Ok(exit_code(status))
    }
}

fn describe(summary: &Summary) -> String {
    const LISTED: usize = 3;
    let names = summary.files.iter().take(LISTED).map(|path| path.to_string_lossy());
    let mut files = printable(&names.collect::<Vec<_>>().join(", ")).into_owned();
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

fn yes_or_no() -> impl TypedValueParser<Value = bool> {
    PossibleValuesParser::new(["yes", "no"]).map(|answer| answer == "yes")
}

/// Callgrind's other options: names, the value that asks for what `count` does anyway, and why
/// any other is refused.
const CALLGRIND_OPTIONS: [(&str, Option<&str>, &str); 13] = [
    ("cache-sim simulate-cache simulate-wb simulate-hwpref cacheuse", Some("no"), NO_CACHES),
    ("I1 D1 LL L2", None, NO_CACHES),
    ("branch-sim", Some("no"), "count does not simulate branch prediction; use Callgrind for that"),
    (
        "collect-jumps collect-systime collect-bus",
        Some("no"),
        "count collects only instructions and calls",
    ),
    ("dump-instr dump-bb", Some("no"), BY_LINE),
    ("dump-line compress-strings", Some("yes"), BY_LINE),
    ("compress-pos combine-dumps", Some("no"), BY_LINE),
    (
        "dump-every-bb dump-before dump-after zero-before",
        None,
        "use --toggle-collect or a client request",
    ),
    ("separate-threads", Some("no"), "count adds up a process's threads"),
    ("separate-callers separate-recs fn-skip", None, "for counts by call path, use -o FILE.html"),
    ("skip-plt skip-direct-rec", Some("yes"), "count has no such setting"),
    ("trace-children", Some("yes"), "count follows children; choose among them with --only"),
    ("callgrind-out-file", None, "use -o FILE, with --format callgrind"),
];
const NO_CACHES: &str = "count does not simulate caches; use Callgrind for that";
const BY_LINE: &str =
    "count writes one form of the Callgrind format: by line, a file for each dump";

fn callgrind_options() -> impl Iterator<Item = Arg> {
    CALLGRIND_OPTIONS.into_iter().flat_map(|(names, harmless, why)| {
        let check = move |value: &str| {
            (Some(value) == harmless).then_some(()).ok_or(format!("not supported: {why}"))
        };
        names.split(' ').map(move |name| {
            Arg::new(name).long(name).hide(true).action(ArgAction::Append).value_parser(check)
        })
    })
}
