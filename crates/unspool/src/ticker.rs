//! The ends of the intervals.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use crate::time_arg;

const SHORTEST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(24 * 3600);

pub fn parse_interval(text: &str) -> Result<Duration, String> {
    Some(time_arg::parse(text)?)
        .filter(|time| (SHORTEST..=LONGEST).contains(time))
        .ok_or_else(|| "it must be from 100ms to 24h".to_owned())
}

/// A timer that does not drift. Ticks that were missed count as one.
pub struct Ticker(OwnedFd);

impl Ticker {
    pub fn every(interval: Duration) -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let interval = interval.try_into().map_err(io::Error::other)?;
        let times = Itimerspec { it_interval: interval, it_value: interval };
        rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &times)?;
        Ok(Self(timer))
    }

    /// Readable once it has ticked.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Whether it has ticked since this was last asked.
    pub fn is_due(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }
}
