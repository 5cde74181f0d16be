//! `unspool record`.

pub mod gpu;
mod progress;
mod summary;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, ValueEnum, ValueHint};
use unspool_binary::DebugSearch;
use unspool_profile::Ending;
use unspool_record::{Collectors, Recording, Schedule};
use unspool_sample::{self as sample, Options, Sampler, Scope};
use unspool_symbols::Symbolizer;

use self::gpu::GpuArgs;
use self::progress::ProgressLine;
use crate::child::{self, Signals, Supervised};
use crate::debug::{DebugArgs, NvidiaArgs};
use crate::heading;
use crate::kinds::{EventArgs, KindArgs};
use crate::output::{Fallback, OutputArgs};
use crate::scope::{self, ScopeArgs};
use crate::source::SourceArgs;
use crate::time_arg;

const USUAL_HERTZ: u32 = 499;

const EXAMPLES: &str = "\
Examples:
  unspool record -- cargo build          write unspool.html and unspool.pb.gz
  unspool record -p 4321 -d 30           sample a running process for 30 seconds
  unspool record -a -d 10                sample the whole machine
  unspool record --wall -- ./server      see where it waits as well as where it runs
  unspool record --alloc -- ./server     see which code allocates its memory
  unspool record -e page-faults ./a      see which code causes an event
  unspool record --gpu python3 train.py  see which code keeps the GPU busy
  unspool record -F 4999 -o out.svg ./a  sample faster, and draw a flame graph";

/// Sample a command, running processes, a container or the whole machine, and write a profile
#[derive(Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("target"))]
pub struct RecordArgs {
    /// The command to run, with its arguments
    #[arg(trailing_var_arg = true, group = "target", value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    scope: ScopeArgs,

    #[command(flatten)]
    kinds: KindArgs,

    #[command(flatten)]
    gpu: GpuArgs,

    /// Samples for each second of a thread's CPU time [default: 499]
    #[arg(short = 'F', long, value_name = "HZ")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    #[arg(help_heading = heading::TIMING)]
    frequency: Option<u32>,

    /// Stop recording after this long; a command keeps running
    #[arg(short, long, value_name = "TIME", value_parser = time_arg::parse_positive)]
    #[arg(help_heading = heading::TIMING)]
    duration: Option<Duration>,

    /// Wait this long before the first sample
    #[arg(long, value_name = "TIME", value_parser = time_arg::parse)]
    #[arg(help_heading = heading::TIMING)]
    delay: Option<Duration>,

    /// The method of taking stacks
    #[arg(long, value_enum, default_value_t = Backend::Auto, help_heading = heading::TIMING)]
    backend: Backend,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    source: SourceArgs,

    #[command(flatten)]
    debug: DebugArgs,

    #[command(flatten)]
    nvidia: NvidiaArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Backend {
    /// The best one that works here
    Auto,
    /// Walk stacks in the kernel
    Bpf,
    /// Walk a 64 KiB copy of each stack; needs no privileges where perf events are allowed
    Perf,
    /// Stop each running thread for a moment; needs no privileges
    Ptrace,
}

impl RecordArgs {
    fn collectors(&self, scope: Option<&Scope>) -> Result<Collectors> {
        let options = Options {
            labels: matches!(scope, Some(Scope::Cgroup(_) | Scope::Machine)),
            children: !self.scope.no_children,
            ..Options::default()
        };
        let mut kinds = self.kinds.collectors(self.frequency, USUAL_HERTZ, scope)?;
        kinds.extend(self.gpu.collector());
        Ok(Collectors::new(kinds, options))
    }

    fn sampler(&self, options: &Options, search: &DebugSearch) -> Result<Box<dyn Sampler>> {
        let backend = match self.backend {
            Backend::Bpf => sample::Backend::Bpf,
            Backend::Perf => sample::Backend::Perf,
            Backend::Ptrace => sample::Backend::Ptrace,
            Backend::Auto => return scope::best_backend(options, search),
        };
        Ok(sample::open(backend, options, search)?)
    }
}

pub fn run(args: &RecordArgs) -> Result<ExitCode> {
    if args.kinds.events.asks_for_list() {
        crate::stdout::print(EventArgs::write_list)?;
        return Ok(ExitCode::SUCCESS);
    }
    let scope = args.scope.scope()?;
    ensure!(
        scope.is_some() || !args.command.is_empty(),
        "a target is required\ngive a command to run, or -p PID, --container ID, --cgroup PATH or -a"
    );
    let mut collectors = args.collectors(scope.as_ref())?;
    let outputs = args.output.open(Fallback::Pair)?.irreplaceable();
    outputs.find_metric(&collectors.metrics())?;
    args.source.check(&outputs)?;
    let search = Arc::new(args.nvidia.extend(args.debug.search()?));
    let schedule = Schedule { delay: args.delay.unwrap_or_default(), duration: args.duration };

    let sampler = args.sampler(collectors.options(), &search)?;
    let mut recording = Recording::new(sampler, &mut collectors, schedule);
    let mut child = match child::command(&args.command) {
        Some(mut command) => {
            unspool_caller::run_as_caller(&mut command)?;
            Some(Supervised::new(recording.launch(command)?))
        }
        None => None,
    };
    scope.iter().try_for_each(|scope| recording.attach(scope))?;
    let mut signals = Signals::catch()?;

    let line = ProgressLine::new();
    let interrupted = loop {
        let wakers: Vec<_> =
            child.iter().filter_map(Supervised::fd).chain([signals.fd()]).collect();
        let goes_on = recording.advance(&wakers)?;
        line.show(|| recording.progress());
        let interrupted = signals.pass_on(child.as_ref());
        if interrupted || child.as_mut().is_some_and(Supervised::has_exited) || !goes_on {
            break interrupted;
        }
    };
    if !interrupted && child.as_mut().is_some_and(Supervised::has_exited) && recording.has_targets()
    {
        tracing::warn!("the command has left processes running; record those with -p");
    }
    line.say("naming frames");
    signals.also_set(search.debuginfod.canceller())?;
    let mut profile = recording.finish(&mut Symbolizer::new(search.clone()));
    drop(line);

    profile.title = scope
        .as_ref()
        .map_or_else(|| args.command.join(" ".as_ref()).to_string_lossy().into(), Scope::to_string);
    let timed_out = args.duration.is_some_and(|limit| profile.duration >= Some(limit));
    profile.ending = match &mut child {
        Some(_) if interrupted || timed_out => Some(Ending::Cut),
        Some(child) => Some(child.status().map_or(Ending::Cut, Ending::from)),
        None => timed_out.then_some(Ending::Window),
    };
    profile.whole_run = child.is_some() && !interrupted && !timed_out && schedule.delay.is_zero();
    let pid = match &scope {
        Some(Scope::Processes(pids)) => pids[0],
        _ => child.as_ref().map_or_else(std::process::id, Supervised::pid),
    };
    summary::print(&profile);
    let metric = outputs.metric(&profile).unwrap_or(profile.default_metric);
    args.source.embed(&mut profile, metric, &search);
    let written = outputs.write(&profile, pid);
    written.iter().for_each(|files| summary::print_files(files));
    if let Some(child) = child.as_mut().filter(|_| timed_out && !interrupted)
        && !child.has_exited()
    {
        crate::log::say("waiting for the command to end; Ctrl-C stops it");
    }
    let status = child.map_or(Ok(ExitCode::SUCCESS), |child| child.wait(&mut signals));
    written.and(status)
}
