//! The time that each stack has spent in each state.

use std::ops::Range;
use std::time::Duration;

use unspool_profile::Timeline;

use crate::StackIndex;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    Asleep,
    Runnable,
}

impl State {
    const ALL: [Self; 3] = [Self::Running, Self::Asleep, Self::Runnable];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Asleep => "asleep",
            Self::Runnable => "runnable",
        }
    }

    /// The number by which the timeline knows a stack in this state.
    pub fn key(self, stack: StackIndex) -> usize {
        stack * Self::ALL.len() + self as usize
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
    /// Nanoseconds, by stack and state.
    times: Vec<[u64; 3]>,
}

impl Ledger {
    pub fn new(unit: u64) -> Self {
        Self { unit, ..Self::default() }
    }

    pub fn spend(&mut self, stack: StackIndex, state: State, span: Range<u64>) {
        self.times.resize(self.times.len().max(stack + 1), [0; 3]);
        // The timeline gets what the total gains, so that rounding never adds up.
        let total = &mut self.times[stack][state as usize];
        let before = *total / self.unit;
        *total += span.end - span.start;
        let weight = *total / self.unit - before;
        let since_start = |time: u64| Duration::from_nanos(time.saturating_sub(self.start));
        let first = if state == State::Running { span.end } else { span.start };
        if let Some(timeline) = &mut self.timeline {
            timeline.add_span(since_start(first)..since_start(span.end), state.key(stack), weight);
        }
    }

    /// The nanoseconds on a CPU that the stacks stand for.
    pub fn running_time(&self) -> u64 {
        self.times.iter().map(|times| times[State::Running as usize]).sum()
    }

    /// Takes each stack's whole units in each state, where there are any.
    pub fn take_weights(&mut self) -> impl Iterator<Item = (StackIndex, State, u64)> + use<> {
        let unit = self.unit;
        let of_stack = move |(stack, times): (_, [u64; 3])| {
            State::ALL.map(|state| (stack, state, times[state as usize] / unit))
        };
        let rows = std::mem::take(&mut self.times).into_iter().enumerate().flat_map(of_stack);
        rows.filter(|row| row.2 > 0)
    }
}
