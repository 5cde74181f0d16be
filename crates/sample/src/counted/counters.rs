//! perf's software events and generic hardware counters.

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use crate::perf::{self, Start, Subject};

/// Without a period, the kernel chooses one that gives this many samples in a second.
const SAMPLES_PER_SECOND: u64 = 997;

/// The names of each, in the order of `enum perf_sw_ids` in the kernel's uapi/linux/perf_event.h.
const SOFTWARE: [&[&str]; 9] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
];
/// The same for `enum perf_hw_id`.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
/// `enum perf_hw_cache_id`, and `enum perf_hw_cache_op_id` for accesses and for misses.
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// The `type` and the `config` of a perf event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    kind: u32,
    config: u64,
}

impl Counter {
    /// Every name, and its counter.
    pub fn names() -> impl Iterator<Item = (String, Self)> {
        let listed = |kind, table: &'static [&[&str]]| {
            (0..).zip(table).flat_map(move |(config, names)| {
                names.iter().map(move |name| ((*name).to_owned(), Self { kind, config }))
            })
        };
        let caches = (0..).zip(CACHES).flat_map(|(cache, name)| {
            (0..).zip(OPERATIONS).flat_map(move |(operation, results)| {
                (0..).zip(results).map(move |(result, ending)| {
                    let config = cache | operation << 8 | result << 16;
                    (format!("{name}-{ending}"), Self { kind: abi::PERF_TYPE_HW_CACHE, config })
                })
            })
        });
        let software = listed(abi::PERF_TYPE_SOFTWARE, &SOFTWARE);
        software.chain(listed(abi::PERF_TYPE_HARDWARE, &HARDWARE)).chain(caches)
    }

    pub fn called(name: &str) -> Option<Self> {
        Self::names()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, counter)| counter)
    }

    pub fn of_tracepoint(id: u64) -> Self {
        Self { kind: abi::PERF_TYPE_TRACEPOINT, config: id }
    }

    pub fn is_hardware(self) -> bool {
        matches!(self.kind, abi::PERF_TYPE_HARDWARE | abi::PERF_TYPE_HW_CACHE)
    }

    pub fn is_clock(self) -> bool {
        self.is_software(&[abi::PERF_COUNT_SW_CPU_CLOCK, abi::PERF_COUNT_SW_TASK_CLOCK])
    }

    /// Whether the kernel's own code counts each event, so that every one can be looked at.
    pub fn is_one_by_one(self) -> bool {
        !self.is_hardware() && !self.is_clock()
    }

    /// Whether it never fires for someone who may count only in user space.
    pub fn is_only_in_kernel(self) -> bool {
        self.kind == abi::PERF_TYPE_TRACEPOINT
            || self.is_software(&[
                abi::PERF_COUNT_SW_CONTEXT_SWITCHES,
                abi::PERF_COUNT_SW_CPU_MIGRATIONS,
            ])
    }

    /// Whether the kernel says that this machine lacks it.
    pub fn is_missing(self) -> bool {
        let mut attributes = self.attributes(None, Start::WhenEnabled);
        attributes.set_exclude_kernel(1);
        let error = perf::open(attributes, Subject::Thread(0), None).err();
        let code = error.and_then(|error| error.raw_os_error());
        self.is_hardware() && matches!(code, Some(libc::ENOENT | libc::ENODEV | libc::EINVAL))
    }

    /// An event that fires once in each `period`, or else about a thousand times a second.
    pub fn attributes(self, period: Option<u32>, start: Start) -> perf_event_attr {
        /// The kernel's clocks tick no faster, whatever period they claim.
        const SHORTEST_TICK: u32 = 10_000;
        let period = period.map(|it| if self.is_clock() { it.max(SHORTEST_TICK) } else { it });
        let mut attributes = perf::attributes(0, start);
        (attributes.type_, attributes.config) = (self.kind, self.config);
        // The frequency takes the period's place.
        attributes.sample_period = period.map_or(SAMPLES_PER_SECOND, u64::from);
        attributes.set_freq(period.is_none().into());
        attributes
    }

    fn is_software(self, configs: &[u32]) -> bool {
        self.kind == abi::PERF_TYPE_SOFTWARE
            && configs.iter().any(|&it| u64::from(it) == self.config)
    }
}
