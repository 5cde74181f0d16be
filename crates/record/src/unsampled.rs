//! CPU time that the kernel has counted and that no sample stands for.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use unspool_unwind::{End, Reason};

use crate::aggregate::{Aggregate, RawStack, RawThread, State};

impl Aggregate {
    /// The nanoseconds on a CPU that the stacks stand for.
    pub fn running_time(&self) -> u64 {
        self.stacks.values().map(|times| times[State::Running as usize]).sum()
    }

    /// Adds the whole periods in `nanoseconds` as a stack without frames, and returns their length.
    ///
    /// Only the sum is known, so the stack belongs to no real thread, and is spread evenly over `span`.
    pub fn add_unsampled(&mut self, nanoseconds: u64, span: Range<u64>) -> u64 {
        let periods = nanoseconds / self.unit;
        if periods > 0 {
            let name = Arc::<str>::from("[not sampled]");
            let thread = RawThread { pid: 0, tid: 0, process: name.clone(), name, identity: None };
            let (thread, end) =
                (self.threads.insert_full(thread).0, End::Incomplete(Reason::NotSampled));
            let stack = self.add_stack(RawStack { thread, frames: Vec::new(), end });
            self.stacks[stack][State::Running as usize] += periods * self.unit;
            if let Some(timeline) = &mut self.timeline {
                let whole = Duration::ZERO..Duration::from_nanos(span.end - span.start);
                timeline.add_span(whole, State::Running.key(stack), periods);
            }
        }
        periods * self.unit
    }
}
