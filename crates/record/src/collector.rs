//! A kind of event, as a recording sees it.

use std::os::fd::BorrowedFd;
use std::process::Command;

use unspool_profile::Metric;
use unspool_sample::{Losses, Options, Report, Sampler, Scope};

use crate::{Error, Sheet, Stacks};

/// Turns the reports of its events into metrics. The first four methods are all that most need.
pub trait Collector {
    /// Adds its events to `options`. It is given their reports, and the end of each program.
    fn subscribe(&mut self, options: &mut Options);

    /// What it measures.
    fn metrics(&self) -> Vec<Metric>;

    /// Takes one report. [`Stacks::add`] keeps a sample's stack, and gives a number for it.
    fn add(&mut self, report: Report<'_>, stacks: &mut Stacks);

    /// Puts what it has collected into a profile, and forgets that.
    fn write(&mut self, sheet: &mut Sheet<'_>);

    /// Ends an interval at `time`, just before it is written. Whatever goes on needs its stack
    /// copied into `next`, since the numbers of `stacks` end with the interval.
    fn carry_over(&mut self, _time: u64, _losses: &Losses, _stacks: &Stacks, _next: &mut Stacks) {}

    /// Gets a command ready to be recorded.
    fn prepare(&mut self, _command: &mut Command, _sampler: &mut dyn Sampler) -> Result<(), Error> {
        Ok(())
    }

    /// Gets ready for the running processes that the sampler has just begun to follow.
    fn attach(&mut self, _scope: &Scope, _sampler: &mut dyn Sampler) -> Result<(), Error> {
        Ok(())
    }

    /// Says that sampling began at `time`. No sample has been reported yet.
    fn start(&mut self, _time: u64) {}

    /// Does its own work, after each of the sampler's rounds.
    fn serve(&mut self, _sampler: &mut dyn Sampler) {}

    /// These become readable when [`Self::serve`] has work.
    fn wakers(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Whether it needs the next round at once.
    fn is_waiting(&self) -> bool {
        false
    }

    /// Says that the recording is ending, while the sampler still runs. Returns whether it needs
    /// more rounds first, in which case it is asked again, for a few seconds.
    fn flush(&mut self) -> bool {
        false
    }
}

/// The collectors of one recording. A command may need their files for as long as it runs.
pub struct Collectors {
    pub(crate) all: Vec<Box<dyn Collector>>,
    /// The index of each event's collector.
    owners: Vec<usize>,
    options: Options,
}

impl Collectors {
    /// `options` has no events yet. The profile's metrics are in the order of `all`.
    pub fn new(mut all: Vec<Box<dyn Collector>>, mut options: Options) -> Self {
        let mut owners = Vec::new();
        for (index, collector) in all.iter_mut().enumerate() {
            collector.subscribe(&mut options);
            owners.resize(options.events.len(), index);
        }
        Self { all, owners, options }
    }

    /// What a sampler needs to serve them.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// What they measure.
    pub fn metrics(&self) -> Vec<Metric> {
        self.all.iter().flat_map(|collector| collector.metrics()).collect()
    }

    pub(crate) fn add(&mut self, report: Report<'_>, stacks: &mut Stacks) {
        if let Some(event) = report.event() {
            self.all[self.owners[event.index()]].add(report, stacks);
        } else if let Report::End { time, pid, ran } = report {
            self.all.iter_mut().for_each(|it| it.add(Report::End { time, pid, ran }, stacks));
        }
    }
}
