//! The time that each stack has spent in each state.

use std::ops::Range;
use std::time::Duration;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use unspool_profile::Timeline;

use super::wakers::WokenBy;
use crate::StackIndex;

/// A stack, and what ended its wait if that is known.
pub type Row = (StackIndex, Option<WokenBy>);

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    Asleep,
    Runnable,
    /// Of a task, and not of a thread.
    Suspended,
}

impl State {
    const ALL: [Self; 4] = [Self::Running, Self::Asleep, Self::Runnable, Self::Suspended];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Asleep => "asleep",
            Self::Runnable => "runnable",
            Self::Suspended => "suspended",
        }
    }

    /// The number by which the timeline knows the row with this index, in this state.
    fn key(self, row: usize) -> usize {
        row * Self::ALL.len() + self as usize
    }
}

#[derive(Default)]
pub struct Ledger {
    /// When the recording began.
    pub start: u64,
    /// The nanoseconds in one unit of weight.
    pub unit: u64,
    /// By [`State::key`]. A recording in intervals has none.
    pub timeline: Option<Timeline>,
    /// Nanoseconds, by row and state.
    times: IndexMap<Row, [u64; 4], FxBuildHasher>,
}

impl Ledger {
    pub fn new(unit: u64) -> Self {
        Self { unit, ..Self::default() }
    }

    pub fn spend(&mut self, stack: StackIndex, state: State, span: Range<u64>) {
        self.add((stack, None), state, span.end - span.start, span);
    }

    /// Adds `time`, which was spent during `span`.
    pub fn add(&mut self, row: Row, state: State, time: u64, span: Range<u64>) {
        let entry = self.times.entry(row);
        let key = state.key(entry.index());
        // The timeline gets what the total gains, so that rounding never adds up.
        let total = &mut entry.or_default()[state as usize];
        let before = *total / self.unit;
        *total += time;
        let weight = *total / self.unit - before;
        let since_start = |time: u64| Duration::from_nanos(time.saturating_sub(self.start));
        let first = if state == State::Running { span.end } else { span.start };
        if let Some(timeline) = &mut self.timeline {
            timeline.add_span(since_start(first)..since_start(span.end), key, weight);
        }
    }

    /// The nanoseconds on a CPU that the stacks stand for.
    pub fn running_time(&self) -> u64 {
        self.times.values().map(|times| times[State::Running as usize]).sum()
    }

    /// Takes each row's whole units in each state, where there are any, with their key in the timeline.
    pub fn take_weights(&mut self) -> impl Iterator<Item = (usize, Row, State, u64)> + use<> {
        let unit = self.unit;
        let of_row = move |(index, (row, times)): (_, (_, [u64; 4]))| {
            State::ALL.map(|state| (state.key(index), row, state, times[state as usize] / unit))
        };
        let rows = std::mem::take(&mut self.times).into_iter().enumerate().flat_map(of_row);
        rows.filter(|row| row.3 > 0)
    }
}
