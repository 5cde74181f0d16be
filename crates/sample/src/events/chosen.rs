//! The processes that are sampled when their children are not.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Raw;
use crate::clock;
use crate::perf::{Change, Event};

#[derive(Default)]
pub struct Chosen {
    /// The CPU time of each process when it was last read.
    clocks: FxHashMap<u32, Duration>,
    /// What they have used since sampling began. A perf event's count would include their children.
    pub cpu_time: Duration,
}

impl Chosen {
    pub fn add(&mut self, pid: u32) {
        self.clocks.entry(pid).or_default();
    }

    /// Reads each process's clock. What it has gained counts if the process `was_sampled` meanwhile.
    pub fn read_clocks(&mut self, was_sampled: bool) {
        for (&pid, last) in &mut self.clocks {
            let gain = clock::cpu_time_of(pid).unwrap_or_default().saturating_sub(*last);
            *last += gain;
            self.cpu_time += if was_sampled { gain } else { Duration::ZERO };
        }
    }

    /// Drops what has come from others. A child inherits perf's events whether it is wanted or not.
    pub fn sift(&self, records: &mut Vec<Raw>, events: &mut Vec<Event>) {
        records.retain(|record| self.clocks.contains_key(&record.pid()));
        events.retain(|event| {
            matches!(event.change, Change::Lost) || self.clocks.contains_key(&event.pid)
        });
    }
}
