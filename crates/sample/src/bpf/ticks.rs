//! A timer on each CPU, whose program samples only the followed threads. See `bpf/ticks.h`.
//!
//! A timer that belonged to a thread would start afresh with each new thread, and would never fire
//! in one that lives for less than a period.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use crate::perf::{self, Start, Subject, Timers};

const SECOND: Duration = Duration::from_secs(1);

/// The time between a timer's ticks, if a sample stands for `period`.
///
/// A timer of 100 Hz would meet a program that wakes every 10 ms at the same point each time. So
/// the timer runs at the next prime rate, and its program leaves out the extra ticks.
pub fn interval(period: Duration) -> Duration {
    let is_prime = |rate: &u32| (2..=rate.isqrt()).all(|factor| !rate.is_multiple_of(factor));
    // The primes below 7 divide the round numbers.
    let least = ((SECOND.as_nanos() / period.as_nanos()) as u32).max(7);
    (SECOND / (least..).find(is_prime).expect("primes do not end")).min(period)
}

pub struct Ticks {
    interval: Duration,
    program: OwnedFd,
    timers: Timers,
    /// The CPUs that have timers, as of `checked`.
    cpus: Vec<u32>,
    checked: Instant,
    start: Start,
}

impl Ticks {
    /// Opens the timers, which wait for [`Self::start`].
    pub fn new(period: Duration, program: OwnedFd) -> io::Result<Self> {
        let mut ticks = Self {
            interval: interval(period),
            program,
            timers: Timers::default(),
            cpus: Vec::new(),
            checked: Instant::now(),
            start: Start::WhenEnabled,
        };
        ticks.cover_cpus().map(|()| ticks)
    }

    pub fn start(&mut self) -> io::Result<()> {
        self.start = Start::Now;
        self.timers.enable()
    }

    /// Gives a timer to each CPU that has come online. It looks once a second.
    pub fn keep_up(&mut self) {
        if self.checked.elapsed() > SECOND
            && let Err(error) = self.cover_cpus()
        {
            tracing::warn!("a CPU that has come online is not sampled: {error}");
        }
    }

    fn cover_cpus(&mut self) -> io::Result<()> {
        self.checked = Instant::now();
        perf::for_new_cpus(&mut self.cpus, |cpu| {
            // It ticks while the CPU is idle too, so that the program can tell when ticks are skipped.
            let (attributes, subject) =
                (perf::timer_attributes(self.interval, self.start), Subject::Cpu(cpu, None));
            let timer = perf::open(attributes, subject, None)?;
            perf::attach_program(&timer, self.program.as_fd())?;
            self.timers.add(subject, timer);
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_rate_ticks_at_the_next_prime() {
        for (asked, ticks) in [(1, 7), (19, 19), (100, 101), (499, 499), (1000, 1009)] {
            assert_eq!(interval(SECOND / asked), SECOND / ticks);
        }
    }
}
