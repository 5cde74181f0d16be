//! When each process started, by the calendar. perf's records give only a time since the boot.

use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};

/// Allows for the time that perf takes to finish its file, and for the drift of its clock.
const MARGIN: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Starts {
    /// The nanoseconds on perf's clock at the latest record.
    pub latest: u64,
    by_pid: FxHashMap<i32, u64>,
}

impl Starts {
    /// Notes that the latest record has started process `pid`.
    pub fn note(&mut self, pid: i32) {
        self.by_pid.entry(pid).or_insert(self.latest);
    }

    /// A time before process `pid` started, in a recording whose file was `written` then. Of a
    /// process that was running already, only the boot is known to come before it.
    pub fn before(&self, pid: i32, written: SystemTime) -> Option<SystemTime> {
        let start = Duration::from_nanos(self.by_pid.get(&pid).copied().unwrap_or(0));
        let counted_back =
            |date: SystemTime, clock: Duration| date.checked_sub(clock.checked_sub(start)?);
        // The first is too late if the file is a copy, and the second if the machine has restarted.
        let by_file = counted_back(written, Duration::from_nanos(self.latest));
        let uptime = clock_gettime(ClockId::Monotonic).try_into().ok()?;
        let by_uptime = counted_back(SystemTime::now(), uptime);
        let earliest = by_file.into_iter().chain(by_uptime).min()?;
        earliest.checked_sub(MARGIN).filter(|_| self.latest != 0)
    }
}
