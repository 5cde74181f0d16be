//! Finding the programs that have started during a recording.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use unspool_sample::{Program, Sampler};

/// A program of this age has mostly mapped its libraries, and a fork has run its `exec`.
const AGE: Duration = Duration::from_millis(10);

/// Gives each of a sampler's programs once.
#[derive(Default)]
pub struct Newcomers {
    /// By serial number: when it was first seen, until it has been given.
    seen: FxHashMap<u64, Option<Instant>>,
}

impl Newcomers {
    /// Those that have not been given yet, and have been running for a moment.
    pub fn settled(&mut self, sampler: &dyn Sampler) -> Vec<Arc<Program>> {
        self.older_than(AGE, sampler)
    }

    /// All that have not been given yet.
    pub fn all(&mut self, sampler: &dyn Sampler) -> Vec<Arc<Program>> {
        self.older_than(Duration::ZERO, sampler)
    }

    fn older_than(&mut self, age: Duration, sampler: &dyn Sampler) -> Vec<Arc<Program>> {
        let (earlier, now) = (std::mem::take(&mut self.seen), Instant::now());
        let mut programs = sampler.programs();
        programs.retain(|program| {
            let mut since = earlier.get(&program.serial).copied().unwrap_or(Some(now));
            let is_due = since.take_if(|since| now - *since >= age).is_some();
            self.seen.insert(program.serial, since);
            is_due
        });
        programs
    }
}
