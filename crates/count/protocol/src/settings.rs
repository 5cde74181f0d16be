//! How to count.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::Event;

/// What the launcher asks of each process.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Whether each thread, goroutine and signal handler starts with collection on.
    pub collect_at_start: bool,
    /// Whether the process starts with instrumentation on.
    pub instrument_at_start: bool,
    /// Whether any function may toggle collection.
    pub has_toggles: bool,
    /// The most call paths to tell apart. With zero, none are kept.
    pub max_paths: u32,
    /// Whether each thread reports, dumps and zeroes counts of its own.
    pub separate_threads: bool,
    /// The caches to simulate.
    pub caches: Option<Hierarchy>,
    /// If system calls are timed, the nanoseconds in a unit of [`Event::SysTime`].
    pub system_time_unit: Option<u32>,
    /// The status to end with if the launcher has gone by then, for a process that a harness watches.
    pub status_if_unheard: Option<u8>,
}

impl Settings {
    /// The events that are counted. CPU time comes only with the finest unit, as in Callgrind.
    pub fn events(&self) -> Vec<Event> {
        let is_counted = |event: &Event| match event {
            Event::Ir => true,
            Event::SysCount | Event::SysTime => self.system_time_unit.is_some(),
            Event::SysCpuTime => self.system_time_unit == Some(1),
            _ => self.caches.is_some(),
        };
        Event::ALL.into_iter().filter(is_counted).collect()
    }
}

/// Two first-level caches, and one behind them both.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hierarchy {
    /// For instructions.
    pub i1: Geometry,
    /// For data.
    pub d1: Geometry,
    /// The last level.
    pub ll: Geometry,
}

/// It is the same on every machine, so that counts repeat.
impl Default for Hierarchy {
    fn default() -> Self {
        let first = Geometry { sets: 64, ways: 8, line: 64 };
        Self { i1: first, d1: first, ll: Geometry { sets: 8192, ways: 16, line: 64 } }
    }
}

/// The shape of a set-associative cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    /// How many sets it has, which is a power of two.
    pub sets: u32,
    /// How many lines each set holds.
    pub ways: u32,
    /// The bytes in a line, which are a power of two.
    pub line: u32,
}

impl Geometry {
    /// The simulation takes eight bytes for each line.
    const MAX_LINES: u64 = 1 << 24;

    /// A cache of `size` bytes, or why there is no such cache.
    pub fn new(size: u64, ways: u64, line: u64) -> Result<Self, &'static str> {
        if !line.is_power_of_two() || !(16..=1 << 16).contains(&line) {
            return Err("the line size must be a power of two, from 16 to 65536");
        }
        if ways == 0 {
            return Err("there must be at least one way");
        }
        let lines = size / line;
        if !(2..=Self::MAX_LINES).contains(&lines) {
            return Err("the cache must hold from 2 to 16777216 lines");
        }
        let sets = lines / ways;
        if !sets.is_power_of_two() || sets * ways * line != size {
            return Err("the number of sets, SIZE / (WAYS * LINE), must be a power of two");
        }
        Ok(Self { sets: sets as u32, ways: ways as u32, line: line as u32 })
    }

    /// Its bytes.
    pub fn size(self) -> u64 {
        u64::from(self.sets) * u64::from(self.ways) * u64::from(self.line)
    }
}
