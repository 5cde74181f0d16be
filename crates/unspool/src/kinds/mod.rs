//! The flags that choose what is recorded, which `record` and `agent` share.

mod events;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use unspool_alloc::{Allocations, DEFAULT_INTERVAL, MAX_INTERVAL};
use unspool_record::{Collector, Time};
use unspool_sample::Scope;

pub use self::events::EventArgs;
use crate::heading;
use crate::time_arg;

#[derive(Args)]
#[command(next_help_heading = heading::MEASURE)]
pub struct KindArgs {
    /// Record CPU time as well as what the other flags ask for
    #[arg(long, conflicts_with = "wall")]
    cpu: bool,

    /// Record where threads wait, in microseconds, instead of where they run
    #[arg(long, group = "waits")]
    off_cpu: bool,

    /// Record running and waiting time together, in microseconds
    #[arg(long, group = "waits")]
    wall: bool,

    /// Leave out waits shorter than this, which makes a busy program cheaper to record
    #[arg(long, value_name = "TIME", value_parser = time_arg::parse, requires = "waits")]
    min_block: Option<Duration>,

    /// Add to each wait the stack of the thread that woke it
    #[arg(long, requires = "waits")]
    wakers: bool,

    /// Add the time of suspended asyncio tasks and goroutines
    #[arg(long, requires = "waits")]
    tasks: bool,

    /// Record which code allocates memory, and how much of that stays in use
    #[arg(long)]
    alloc: bool,

    /// Sample once in this many allocated bytes, such as 64K; 1 records every allocation [default: 512K]
    #[arg(long, value_name = "SIZE", value_parser = parse_interval, requires = "alloc")]
    alloc_interval: Option<u32>,

    #[command(flatten)]
    pub events: EventArgs,
}

impl KindArgs {
    /// A collector for each kind. `hertz` is the rate that was asked for, and `usual` is the default.
    pub fn collectors(
        &self,
        hertz: Option<u32>,
        usual: u32,
        scope: Option<&Scope>,
    ) -> Result<Vec<Box<dyn Collector>>> {
        ensure!(
            !self.alloc || scope != Some(&Scope::Machine),
            "--alloc would slow every program on the machine\nname processes with -p, or a container"
        );
        let has_others = self.off_cpu || self.wall || self.alloc || !self.events.is_empty();
        let has_cpu = self.cpu || !has_others;
        ensure!(
            hertz.is_none() || has_cpu || self.wall,
            "--frequency is the rate of CPU samples, and none are taken\nadd --cpu to record CPU time as well"
        );
        let (hertz, shortest) = (hertz.unwrap_or(usual), self.min_block.unwrap_or_default());
        let kinds = [
            kind(has_cpu, || Time::on_cpu(hertz)),
            kind(self.off_cpu, || Time::off_cpu(shortest).with(self.wakers, self.tasks)),
            kind(self.wall, || Time::wall(hertz, shortest).with(self.wakers, self.tasks)),
            kind(self.alloc, || Allocations::new(self.alloc_interval.unwrap_or(DEFAULT_INTERVAL))),
        ];
        Ok(kinds.into_iter().flatten().chain(self.events.collectors()?).collect())
    }
}

/// The collector that `make` gives, if it `is_wanted`.
pub fn kind<C: Collector + 'static>(
    is_wanted: bool,
    make: impl FnOnce() -> C,
) -> Option<Box<dyn Collector>> {
    is_wanted.then(|| Box::new(make()) as _)
}

fn parse_interval(text: &str) -> Result<u32, String> {
    let bytes = crate::size_arg::parse(text).and_then(|size| size.try_into().ok());
    bytes
        .filter(|bytes| (1..=MAX_INTERVAL).contains(bytes))
        .ok_or_else(|| "expected a size from 1 to 64M".into())
}
