//! GPU time added up by launch and kernel. Memory grows with those, not with the executions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use unspool_profile::Timeline;

use crate::busy::Busy;
use crate::pcs::Pcs;
use crate::{IndexMap, IndexSet};

/// A program can make up names without end, such as a range for each step.
const MAX_NAMES: usize = 1 << 17;
const MAX_NAME_BYTES: usize = 64 << 20;
/// Past this many, new ones go without their ranges, which would multiply them.
const MAX_ROWS: usize = 1 << 20;
const MAX_STREAMS: usize = 4096;
const MAX_DEVICES: usize = 256;

/// Why GPU time is not under the stack that launched it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unjoined {
    /// The shim did not report a launch.
    NotSeen,
    /// The ring was full at the launch.
    LaunchLost,
    /// The join was full.
    Forgotten,
    /// The ring was full after the execution.
    ExecutionLost,
}

impl Unjoined {
    /// Every reason.
    pub const ALL: [Self; 4] =
        [Self::NotSeen, Self::LaunchLost, Self::Forgotten, Self::ExecutionLost];

    /// The name in profiles, which never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotSeen => "launch-not-seen",
            Self::LaunchLost => "launch-lost",
            Self::Forgotten => "launch-forgotten",
            Self::ExecutionLost => "execution-lost",
        }
    }

    /// What happened, as a clause.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::NotSeen => {
                "the work was launched outside the recording, or by no call that unspool follows"
            }
            Self::LaunchLost => "launches came faster than their stacks could be delivered",
            Self::Forgotten => "the work was reported too many launches after its own",
            Self::ExecutionLost => {
                "the length of the work is known, but its record could not be delivered"
            }
        }
    }
}

/// An index into [`Names`].
pub type Name = u32;

/// Texts from the programs, each kept once.
#[derive(Default)]
pub struct Names {
    known: IndexSet<Box<str>>,
    bytes: usize,
}

impl Names {
    pub fn add(&mut self, text: &[u8]) -> Name {
        self.add_within(1, text)
    }

    /// Ranges get only half of the room, so that they cannot crowd out kernels.
    pub fn add_range(&mut self, text: &[u8]) -> Name {
        self.add_within(2, text)
    }

    fn add_within(&mut self, divisor: usize, text: &[u8]) -> Name {
        let text = String::from_utf8_lossy(text);
        let index = self.known.get_index_of(&*text).unwrap_or_else(|| {
            if self.known.len() >= MAX_NAMES / divisor || self.bytes >= MAX_NAME_BYTES / divisor {
                return self.known.insert_full("[too many names]".into()).0;
            }
            self.bytes += text.len();
            self.known.insert_full(text.into()).0
        });
        index as Name
    }

    pub fn get(&self, name: Name) -> &str {
        &self.known[name as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    /// The recorder's number for a thread's stack.
    pub stack: u32,
    pub call: Option<Name>,
    pub range: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Launch(Launch),
    Unjoined(Unjoined),
}

/// What ran, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Work {
    /// An index into [`Ledger::processes`].
    pub process: u32,
    pub name: Name,
    pub device: Option<Name>,
    pub stream: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub nanoseconds: u64,
    pub executions: u64,
}

/// What went missing, and what there was.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub launches: u64,
    pub launches_lost: u64,
    /// As the kernel counts them, which also covers a process that did not live to tell.
    pub probes_lost: u64,
    pub executions_lost: u64,
    pub executions_dropped: u64,
    pub executions_untimed: u64,
    pub ranges_lost: u64,
    pub pc_samples_lost: u64,
    pub pc_samples_dropped: u64,
    pub cubins_refused: u64,
    pub peers_refused: u64,
    pub damaged_messages: u64,
    pub abrupt_ends: u64,
}

#[derive(Default)]
pub struct Ledger {
    /// When the recording began, on the sampler's clock.
    pub start: u64,
    pub names: Names,
    /// Each one's ID and name.
    pub processes: IndexSet<(u32, Arc<str>)>,
    pub rows: IndexMap<(Origin, Work), Cost>,
    /// By the indices of `rows`, in microseconds.
    pub timeline: Timeline,
    pub devices: BTreeMap<Name, Busy>,
    pub pcs: Pcs,
    pub counts: Counts,
    streams: IndexSet<u32>,
}

impl Ledger {
    /// Notes that a device ran something, with times on CUPTI's clock.
    pub fn occupy(&mut self, device: Name, span: Range<u64>) {
        if self.devices.len() < MAX_DEVICES || self.devices.contains_key(&device) {
            self.devices.entry(device).or_default().add(span);
        }
    }

    /// `stream`, unless there are too many to tell apart.
    pub fn stream(&mut self, stream: u32) -> Option<u32> {
        if self.streams.len() < MAX_STREAMS {
            self.streams.insert(stream);
        }
        self.streams.contains(&stream).then_some(stream)
    }

    /// Adds work that ran until `end`, on the sampler's clock.
    pub fn add(&mut self, mut origin: Origin, work: Work, cost: Cost, end: u64) {
        if self.rows.len() >= MAX_ROWS
            && !self.rows.contains_key(&(origin, work))
            && let Origin::Launch(launch) = &mut origin
        {
            self.counts.ranges_lost += u64::from(launch.range.take().is_some());
        }
        let entry = self.rows.entry((origin, work));
        let index = entry.index();
        let total = entry.or_default();
        let before = total.nanoseconds / 1000;
        total.nanoseconds = total.nanoseconds.saturating_add(cost.nanoseconds);
        total.executions = total.executions.saturating_add(cost.executions);
        let end = Duration::from_nanos(end.saturating_sub(self.start));
        let start = end.saturating_sub(Duration::from_nanos(cost.nanoseconds));
        self.timeline.add_span(start..end, index, total.nanoseconds / 1000 - before);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpu_ranges_are_given_up_before_they_fill_memory() {
        let (mut ledger, work) =
            (Ledger::default(), Work { process: 0, name: 0, device: None, stream: None });
        for range in 0..MAX_ROWS as u32 + 10 {
            let origin = Origin::Launch(Launch { stack: 0, call: None, range: Some(range) });
            ledger.add(origin, work, Cost { nanoseconds: 0, executions: 1 }, 0);
        }
        let last = ledger.rows.last().unwrap().1;
        assert_eq!((ledger.rows.len(), last.executions), (MAX_ROWS + 1, 10));
        assert_eq!(ledger.counts.ranges_lost, 10);
    }

    #[test]
    fn short_gpu_work_adds_up_on_the_timeline() {
        let (mut ledger, origin) = (Ledger::default(), Origin::Unjoined(Unjoined::NotSeen));
        let work = Work { process: 0, name: 0, device: None, stream: None };
        (1..=10).for_each(|n| {
            ledger.add(origin, work, Cost { nanoseconds: 700, executions: 1 }, n * 1000)
        });
        assert_eq!(ledger.timeline.cells().iter().map(|cell| cell.2).sum::<u64>(), 7);
    }

    #[test]
    fn each_gpu_reason_has_its_documented_name_and_its_own_explanation() {
        let manual = include_str!("../../../docs/gpu.md");
        assert!(Unjoined::ALL.iter().all(|it| manual.contains(&format!("| `{}` |", it.name()))));
        assert_eq!(IndexSet::from_iter(Unjoined::ALL.map(Unjoined::explanation)).len(), 4);
    }

    #[test]
    fn long_ranges_leave_room_for_gpu_kernels() {
        let mut names = Names::default();
        let [.., last] =
            [b'a', b'b', b'c'].map(|it| names.add_range(&vec![it; MAX_NAME_BYTES / 4]));
        let kernel = names.add(b"gemm");
        assert!(names.get(last) == "[too many names]" && names.get(kernel) == "gemm");
    }

    #[test]
    fn only_so_many_gpu_streams_and_devices_are_told_apart() {
        let mut ledger = Ledger::default();
        let streams = (0..5000).chain([7]).filter_map(|stream| ledger.stream(stream));
        assert!(streams.eq((0..MAX_STREAMS as u32).chain([7])));
        (0..300).for_each(|device| ledger.occupy(device, 0..5));
        ledger.occupy(7, 10..12);
        assert_eq!((ledger.devices.len(), ledger.devices[&7].total()), (MAX_DEVICES, 7));
    }

    #[test]
    fn endless_ranges_leave_room_for_gpu_kernels() {
        let mut names = Names::default();
        let ranges = (0..MAX_NAMES).map(|step| names.add_range(step.to_string().as_bytes()));
        let (last, kernel) = (ranges.max().unwrap(), names.add(b"gemm"));
        assert_eq!((names.get(last), names.get(kernel)), ("[too many names]", "gemm"));
    }
}
