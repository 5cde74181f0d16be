//! `unspool agent`.

mod cost;
mod destinations;
mod listen;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use unspool_export::{Exporter, Plan};
use unspool_profile::{Metric, Profile, text};
use unspool_record::{Collectors, Recording, Schedule};
use unspool_sample::{Options, Scope};
use unspool_symbols::Symbolizer;

use self::destinations::DestinationArgs;
use crate::child::Signals;
use crate::debug::DebugArgs;
use crate::heading;
use crate::kinds::{EventArgs, KindArgs};
use crate::scope::{self, ScopeArgs};
use crate::ticker::{self, Ticker};

const USUAL_HERTZ: u32 = 19;
/// How long the last profiles have to reach their servers. Docker kills after ten seconds.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a file system may hold up sampling.
const FILE_PATIENCE: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  unspool agent --otlp http://localhost:4318         send the whole machine to a Collector
  unspool agent --otlp-grpc http://localhost:4317    the same, over gRPC
  unspool agent --pyroscope https://host --token-file token --label env=prod
  unspool agent -p 4321 --dir profiles               keep a process's profiles in rotated files
  unspool agent --off-cpu --parca http://host:7070   send where threads wait
  unspool agent --cpu --off-cpu -e page-faults --dir profiles    record several kinds together";

/// Sample all day, by default the whole machine, and send the profiles to servers or a folder
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_arg("no_children", |flag| flag.requires("pids")))]
pub struct AgentArgs {
    #[command(flatten)]
    scope: ScopeArgs,

    #[command(flatten)]
    kinds: KindArgs,

    /// Samples for each second of a thread's CPU time [default: 19]
    #[arg(short = 'F', long, value_name = "HZ")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    #[arg(help_heading = heading::TIMING)]
    frequency: Option<u32>,

    /// How much time each profile covers
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = ticker::parse_interval)]
    #[arg(help_heading = heading::TIMING)]
    report_interval: Duration,

    #[command(flatten)]
    destinations: DestinationArgs,

    /// Serve Prometheus metrics at HOST:PORT, at PORT on loopback, or at :PORT on every interface
    #[arg(long, value_name = "ADDRESS", help_heading = "Monitoring the agent")]
    metrics: Option<String>,

    #[command(flatten)]
    debug: DebugArgs,
}

impl AgentArgs {
    /// Runs until a signal comes or the targets end.
    pub fn run(&self) -> Result<()> {
        if self.kinds.events.asks_for_list() {
            return crate::stdout::print(EventArgs::write_list);
        }
        let scope = self.scope.scope()?.unwrap_or(Scope::Machine);
        let options = Options { children: !self.scope.no_children, ..Options::continuous() };
        let kinds = self.kinds.collectors(self.frequency, USUAL_HERTZ, Some(&scope))?;
        let mut collectors = Collectors::new(kinds, options);
        let measures = measures(&collectors);
        let plan = self.destinations.plan(&stream(&measures))?;
        // A download would hold up sampling.
        let search = Arc::new(self.debug.search()?.without_servers());
        let listener = self.metrics.as_deref().map(listen::bind).transpose()?;
        let mut signals = Signals::catch()?;

        unspool_binary::patience::set_limit(FILE_PATIENCE);
        let sampler = scope::best_backend(collectors.options(), &search)?;
        let mut recording = Recording::new(sampler, &mut collectors, Schedule::default());
        recording.attach(&scope)?;
        let mut greeting = self.describe(&measures, &scope, &plan);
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

    fn describe(&self, measures: &[String], scope: &Scope, plan: &Plan) -> String {
        let work = match measures.join(", ").as_str() {
            "off-cpu" => format!("timing the waits of {scope}"),
            "cpu" => format!("sampling {scope} at {} Hz", self.frequency.unwrap_or(USUAL_HERTZ)),
            several => format!("recording {several} for {scope}"),
        };
        let servers = plan.servers.iter().map(|server| server.origin().to_owned());
        let folders = plan.folders.iter().map(|folder| folder.display().to_string());
        let places = servers.chain(folders).collect::<Vec<_>>().join(", ");
        format!("{work}; a profile goes to {places} every {:?}", self.report_interval)
    }
}

/// A name for each thing that is measured.
fn measures(collectors: &Collectors) -> Vec<String> {
    let name = |metric: Metric| match metric {
        _ if metric.is_of_allocations() => "alloc".to_owned(),
        _ if metric == Metric::samples() => "cpu".to_owned(),
        _ => metric.name,
    };
    let mut names: Vec<_> = collectors.metrics().into_iter().map(name).collect();
    names.dedup();
    names
}

/// The same as one word, which becomes part of a folder's name.
fn stream(measures: &[String]) -> String {
    let word = measures.join("-").replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    word.chars().take(96).collect()
}

/// A log that has gone away is no reason to stop.
fn say(line: &str) {
    let _ = writeln!(io::stderr(), "unspool: {}", text::printable(line));
}
