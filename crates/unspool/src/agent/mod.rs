//! `unspool agent`.

mod cost;
mod destinations;
mod listen;
mod ticker;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use unspool_export::{Exporter, Plan};
use unspool_profile::{Profile, text};
use unspool_record::{Collectors, Recording, Schedule, Time};
use unspool_sample::{Options, Scope};
use unspool_symbols::Symbolizer;

use self::destinations::DestinationArgs;
use self::ticker::Ticker;
use crate::child::Signals;
use crate::debug::DebugArgs;
use crate::scope::{self, ScopeArgs};
use crate::time_arg;

/// How long the last profiles have to reach their servers. Docker kills after ten seconds.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a file system may hold up sampling.
const FILE_PATIENCE: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  unspool agent --otlp http://localhost:4318         send the whole machine to a collector
  unspool agent --pyroscope https://host --token-file token --label env=prod
  unspool agent -p 4321 --dir profiles               keep a process's profiles in rotated files
  unspool agent --off-cpu --parca http://host:7070   send where threads wait";

/// Sample all day, by default the whole machine, and send the profiles to servers or a folder
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_arg("no_children", |flag| flag.requires("pids")))]
pub struct AgentArgs {
    /// Samples for each second of a thread's CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 19)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    frequency: u32,

    /// How much time each profile covers
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = ticker::parse_interval)]
    report_interval: Duration,

    /// Record where threads wait, instead of where they run
    #[arg(long, conflicts_with = "frequency")]
    off_cpu: bool,

    /// Leave out shorter waits, which makes a busy machine cheaper to record
    #[arg(long, value_name = "TIME", value_parser = time_arg::parse, requires = "off_cpu")]
    min_block: Option<Duration>,

    /// Serve Prometheus metrics at HOST:PORT, at PORT on loopback, or at :PORT on every interface
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<String>,

    #[command(flatten)]
    scope: ScopeArgs,

    #[command(flatten)]
    debug: DebugArgs,

    #[command(flatten)]
    destinations: DestinationArgs,
}

impl AgentArgs {
    /// Runs until a signal comes or the targets end.
    pub fn run(&self) -> Result<()> {
        let plan = self.destinations.plan(if self.off_cpu { "off-cpu" } else { "cpu" })?;
        let scope = self.scope.scope()?.unwrap_or(Scope::Machine);
        // A download would hold up sampling.
        let search = Arc::new(self.debug.search()?.without_servers());
        let listener = self.metrics.as_deref().map(listen::bind).transpose()?;
        let mut signals = Signals::catch()?;

        unspool_binary::patience::set_limit(FILE_PATIENCE);
        let mut collectors = self.collectors();
        let sampler = scope::best_backend(collectors.options(), &search)?;
        let mut recording = Recording::new(sampler, &mut collectors, Schedule::default());
        recording.attach(&scope)?;
        let mut greeting = self.describe(&scope, &plan);
        let exporter = Exporter::start(plan)?;
        if let Some(listener) = listener {
            greeting += &format!("; metrics are at http://{}/metrics", listener.local_addr()?);
            listen::serve(listener, exporter.metrics())?;
        }
        say(&greeting);

        let mut symbolizer = Symbolizer::frugal(search);
        let submit = |mut profile: Profile| {
            profile.title = scope.to_string();
            exporter.submit(profile);
        };
        let ticker = Ticker::every(self.report_interval).context("cannot make a timer")?;
        let outcome = loop {
            match recording.advance(&[signals.fd(), ticker.fd()]) {
                Err(error) => break Err(error.into()),
                Ok(_) if signals.pass_on(None) => break Ok(()),
                Ok(false) => {
                    say(&format!("stopping, since nothing is left of {scope}"));
                    break Ok(());
                }
                Ok(true) if ticker.is_due() => submit(recording.take_interval(&mut symbolizer)),
                Ok(true) => {}
            }
        };
        if outcome.is_ok() {
            submit(recording.finish(&mut symbolizer));
        }
        exporter.finish(PATIENCE);
        outcome
    }

    fn collectors(&self) -> Collectors {
        let time = match self.off_cpu {
            true => Time::off_cpu(self.min_block.unwrap_or_default()),
            false => Time::on_cpu(self.frequency),
        };
        let options = Options { children: !self.scope.no_children, ..Options::continuous() };
        Collectors::new(vec![Box::new(time)], options)
    }

    fn describe(&self, scope: &Scope, plan: &Plan) -> String {
        let work = match self.off_cpu {
            true => format!("timing the waits of {scope}"),
            false => format!("sampling {scope} at {} Hz", self.frequency),
        };
        let servers = plan.servers.iter().map(|server| server.origin().to_owned());
        let folders = plan.folders.iter().map(|folder| folder.display().to_string());
        let places = servers.chain(folders).collect::<Vec<_>>().join(", ");
        format!("{work}; a profile goes to {places} every {:?}", self.report_interval)
    }
}

/// A log that has gone away is no reason to stop.
fn say(line: &str) {
    let _ = writeln!(io::stderr(), "unspool: {}", text::printable(line));
}
