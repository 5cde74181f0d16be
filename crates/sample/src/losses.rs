//! What a recording lacks.

use std::time::Duration;

use crate::{EventId, MAX_EVENTS, Options, Trigger};

/// The reports of one event that were due and could not be delivered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    /// How many there were.
    pub records: u64,
    /// The sum of their weights, as far as those are known.
    pub weight: u64,
}

/// What is missing from a recording, or from a stretch of one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    pub(crate) by_event: [Loss; MAX_EVENTS],
    /// For an event whose period the kernel varies: its true count, and the sum of its samples' weights.
    pub(crate) tallies: [[u64; 2]; MAX_EVENTS],
    /// The sum of the waits that were too short to be reported.
    pub short_waits: Duration,
}

impl Losses {
    /// What one event has lost.
    pub fn of(&self, event: EventId) -> Loss {
        self.by_event[event.index()]
    }

    /// The factor that brings the weights of an event's samples to the kernel's own count. Where the
    /// kernel varies the period, a sample can claim a whole one of which little had passed.
    pub fn correction(&self, event: EventId) -> f64 {
        match self.tallies[event.index()] {
            [0, _] | [_, 0] => 1.0,
            // The rest has been counted as lost.
            [counted, claimed] if counted > claimed && self.of(event).records > 0 => 1.0,
            [counted, claimed] => counted as f64 / claimed as f64,
        }
    }

    /// How many samples the events of `options` have lost. A probe's messages and releases are none.
    pub fn samples(&self, options: &Options) -> u64 {
        let has_samples =
            |trigger: &Trigger| !matches!(trigger, Trigger::Probes { .. } | Trigger::Releases);
        options
            .numbered()
            .filter(|event| has_samples(event.1))
            .map(|event| self.of(event.0).records)
            .sum()
    }

    /// What has been lost since these were `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let by_event = std::array::from_fn(|event| {
            let (now, then) = (self.by_event[event], earlier.by_event[event]);
            Loss {
                records: now.records.saturating_sub(then.records),
                weight: now.weight.saturating_sub(then.weight),
            }
        });
        let tallies = std::array::from_fn(|event| {
            [0, 1].map(|it| self.tallies[event][it].saturating_sub(earlier.tallies[event][it]))
        });
        Self {
            by_event,
            tallies,
            short_waits: self.short_waits.saturating_sub(earlier.short_waits),
        }
    }
}
