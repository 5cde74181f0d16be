//! `unspool top`.

mod keys;
mod relay;
mod terminal;
mod view;
mod window;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args, ValueHint};
use unspool_profile::Profile;
use unspool_record::{Collectors, Recording, Schedule};
use unspool_sample::{Options, Scope};
use unspool_symbols::Symbolizer;

use self::terminal::Terminal;
use self::view::{Request, View};
use self::window::Window;
use crate::child::{self, Signals, Supervised};
use crate::debug::DebugArgs;
use crate::heading;
use crate::kinds::KindArgs;
use crate::output::{Fallback, OutputArgs, Outputs};
use crate::scope::{self, ScopeArgs};
use crate::ticker::{self, Ticker};
use crate::time_arg;

const USUAL_HERTZ: u32 = 99;
/// How long a file system may hold up the table.
const FILE_PATIENCE: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  unspool top -p 4321                   watch a running process
  unspool top -a                        watch the whole machine
  unspool top -e page-faults ./server   watch where a command's page faults are
  unspool top -p 4321 -d 5 | less       print a table each second, for five seconds";

/// Show the hottest functions of a command, running processes, a container or the machine, live
#[derive(Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("target").required(true))]
pub struct TopArgs {
    /// The command to run, with its arguments; it gets SIGTERM if it is still running when top quits
    #[arg(trailing_var_arg = true, group = "target", value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    scope: ScopeArgs,

    #[command(flatten)]
    kinds: KindArgs,

    /// Samples for each second of a thread's CPU time [default: 99]
    #[arg(short = 'F', long, value_name = "HZ")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    #[arg(help_heading = heading::TIMING)]
    frequency: Option<u32>,

    /// Quit after this long
    #[arg(short, long, value_name = "TIME", value_parser = time_arg::parse_positive)]
    #[arg(help_heading = heading::TIMING)]
    duration: Option<Duration>,

    /// Refresh the table this often
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = ticker::parse_interval)]
    #[arg(help_heading = "The table")]
    interval: Duration,

    /// Show the samples from this much of the recent past
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time_arg::parse_positive)]
    #[arg(help_heading = "The table")]
    window: Duration,

    /// List this many functions when standard output is not a terminal
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 20)]
    #[arg(help_heading = "The table")]
    rows: usize,

    /// Sort by total cost, which includes what a function calls, and not by own cost
    #[arg(long, help_heading = "The table")]
    total: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    debug: DebugArgs,
}

impl TopArgs {
    pub fn run(&self) -> Result<ExitCode> {
        let scope = self.scope.scope()?;
        let labels = matches!(scope, Some(Scope::Cgroup(_) | Scope::Machine));
        let options =
            Options { labels, children: !self.scope.no_children, ..Options::continuous() };
        let kinds = self.kinds.collectors(self.frequency, USUAL_HERTZ, scope.as_ref())?;
        let mut collectors = Collectors::new(kinds, options);
        let outputs = self.output.open(Fallback::Nothing)?;
        let metric = outputs.find_metric(&collectors.metrics())?;
        // A download would hold up the table.
        let search = Arc::new(self.debug.search()?.without_servers());
        unspool_binary::patience::set_limit(FILE_PATIENCE);
        let sampler = scope::best_backend(collectors.options(), &search)?;

        let schedule = Schedule { duration: self.duration, ..Schedule::default() };
        let mut recording = Recording::new(sampler, &mut collectors, schedule);
        scope.iter().try_for_each(|scope| recording.attach(scope))?;
        let mut terminal = Terminal::open().context("cannot take over the terminal")?;
        let mut child = match child::command(&self.command) {
            Some(mut command) => {
                unspool_caller::run_as_caller(&mut command)?;
                terminal.iter().try_for_each(|terminal| terminal.keep_out(&mut command))?;
                Some(Supervised::new(recording.launch(command)?))
            }
            None => None,
        };
        let mut signals = Signals::catch()?;
        terminal.iter_mut().try_for_each(Terminal::catch_signals)?;

        let title = scope.as_ref().map_or_else(
            || self.command.join(" ".as_ref()).to_string_lossy().into(),
            Scope::to_string,
        );
        let (mut window, mut view) =
            (Window::new(title, self.window, self.interval), View::new(metric, self.total));
        let (mut symbolizer, ticker) = (Symbolizer::frugal(search), Ticker::every(self.interval)?);
        let (mut is_stale, mut has_reader) = (true, true);
        let was_interrupted = loop {
            if let Some(terminal) = terminal.as_mut().filter(|_| std::mem::take(&mut is_stale)) {
                terminal.draw(|size| view.screen(size));
            }
            let own = [signals.fd(), ticker.fd()]
                .into_iter()
                .chain(child.iter().filter_map(Supervised::fd));
            let wakers: Vec<_> = own.chain(terminal.iter().flat_map(Terminal::wakers)).collect();
            let goes_on = recording.advance(&wakers)?;
            let was_interrupted = signals.pass_on(child.as_ref());
            if was_interrupted || !goes_on || child.as_mut().is_some_and(Supervised::has_exited) {
                break was_interrupted;
            }
            if ticker.is_due() {
                view.update(window.add(recording.take_interval(&mut symbolizer))?);
                is_stale = true;
                has_reader = terminal.is_some() || self.print(&view, &outputs)?;
            }
            let keys = terminal.as_mut().map(Terminal::keys).transpose()?.unwrap_or_default();
            is_stale |= !keys.is_empty();
            for key in keys {
                match view.press(key) {
                    Some(Request::Save) => {
                        view.say(view.profile().map(|it| self.save(it)).unwrap_or_default())
                    }
                    Some(Request::Quit) => has_reader = false,
                    None => {}
                }
            }
            if !has_reader {
                break false;
            }
        };

        // What ends by itself leaves its last table behind.
        let _relay = terminal.as_ref().map(Terminal::relay);
        drop(terminal);
        let last = window.add(recording.finish(&mut symbolizer))?;
        let written = outputs.write(&last, std::process::id());
        view.reset(last);
        let printed = if has_reader { self.print(&view, &outputs).map(drop) } else { Ok(()) };
        let Some(mut child) = child else {
            return written.and(printed).map(|()| ExitCode::SUCCESS);
        };
        let is_ours_to_end =
            !was_interrupted && (!has_reader || self.duration.is_some()) && !child.has_exited();
        if is_ours_to_end {
            child.terminate();
        }
        let status = child.wait(&mut signals)?;
        written.and(printed).map(|()| if is_ours_to_end { ExitCode::SUCCESS } else { status })
    }

    /// Prints a plain table. Returns whether anyone still reads.
    fn print(&self, view: &View, outputs: &Outputs) -> Result<bool> {
        if outputs.takes_stdout() {
            return Ok(true);
        }
        match writeln!(io::stdout(), "{}", view.snapshot(self.rows)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            result => result.map(|()| true).context("cannot write to standard output"),
        }
    }

    /// Writes the files that `record` would, and says how that went.
    fn save(&self, profile: &Profile) -> String {
        let written =
            self.output.open(Fallback::Pair).and_then(|it| it.write(profile, std::process::id()));
        match written {
            Ok(files) => {
                let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
                format!("wrote {}", names.join(" and "))
            }
            Err(error) => format!("{error:#}").replace('\n', "; "),
        }
    }
}
