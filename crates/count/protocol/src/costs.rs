//! The things that are counted.

use core::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// One column of a profile, in the order of Callgrind's files and under its name there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Event {
    /// An instruction runs.
    Ir,
    /// It reads memory.
    Dr,
    /// It writes memory, perhaps after reading the same bytes.
    Dw,
    /// An instruction is not in the first-level cache.
    I1mr,
    /// A read misses the first-level cache.
    D1mr,
    /// A write misses the first-level cache.
    D1mw,
    /// An instruction is not in the last-level cache either.
    ILmr,
    /// A read misses the last-level cache too.
    DLmr,
    /// A write misses the last-level cache too.
    DLmw,
    /// A system call returns.
    SysCount,
    /// A unit of time passes in a system call.
    SysTime,
    /// A nanosecond of CPU time is used in a system call.
    SysCpuTime,
}

impl Event {
    /// Each of them, in order.
    pub const ALL: [Self; 12] = {
        use Event::*;
        [Ir, Dr, Dw, I1mr, D1mr, D1mw, ILmr, DLmr, DLmw, SysCount, SysTime, SysCpuTime]
    };

    /// What a Callgrind file calls it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Ir => "Ir",
            Self::Dr => "Dr",
            Self::Dw => "Dw",
            Self::I1mr => "I1mr",
            Self::D1mr => "D1mr",
            Self::D1mw => "D1mw",
            Self::ILmr => "ILmr",
            Self::DLmr => "DLmr",
            Self::DLmw => "DLmw",
            Self::SysCount => "sysCount",
            Self::SysTime => "sysTime",
            Self::SysCpuTime => "sysCpuTime",
        }
    }
}

/// A count of each [`Event`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Costs(pub [u64; Event::ALL.len()]);

impl Costs {
    /// Nothing of any event.
    pub const ZERO: Self = Self([0; _]);

    /// Only `count` of `event`.
    pub fn of(event: Event, count: u64) -> Self {
        let mut costs = Self::ZERO;
        costs[event] = count;
        costs
    }

    /// The events that have happened, and how often.
    pub fn iter(self) -> impl Iterator<Item = (Event, u64)> {
        Event::ALL.into_iter().zip(self.0).filter(|&(_, count)| count > 0)
    }
}

impl Index<Event> for Costs {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}

impl IndexMut<Event> for Costs {
    fn index_mut(&mut self, event: Event) -> &mut u64 {
        &mut self.0[event as usize]
    }
}
