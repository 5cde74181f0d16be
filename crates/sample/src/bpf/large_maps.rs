//! The ring and the arena. The kernel takes about as long to clear their pages as libbpf takes to
//! fit the programs to the kernel's types, so they are made apart from the other maps, meanwhile.

use libbpf_rs::libbpf_sys::{BPF_F_MMAPABLE, bpf_map_create_opts};
use libbpf_rs::{MapHandle, MapType};

use crate::shared::ARENA_PAGE_BYTES;
use crate::{Error, Options, Trigger, perf};

/// Up to this many bytes apart, the samples of allocations can come as fast as any counted event.
const SHORT_INTERVAL: u32 = 256 << 10;

/// The size of the ring for `options`.
pub fn ring_bytes(options: &Options) -> u32 {
    // A burst of events before the tables are ready brings a copy of the stack for each.
    let has_bursts = options.events.iter().any(|event| {
        matches!(
            event,
            Trigger::Count { .. } | Trigger::Allocations { interval: ..=SHORT_INTERVAL }
        )
    });
    let (least, most) = match (options.frugal, options.waits().is_some() || options.has_probes()) {
        (false, _) if has_bursts => (64, 64),
        (false, _) => (32, 64),
        (true, true) => (8, 32),
        (true, false) => (4, 16),
    };
    (perf::possible_cpus().len() as u32).next_power_of_two().clamp(least, most) << 20
}

/// Makes both, under the names that the programs know them by.
pub fn create(options: &Options) -> Result<[MapHandle; 2], Error> {
    let with = |map_flags| bpf_map_create_opts {
        sz: size_of::<bpf_map_create_opts>() as _,
        map_flags,
        ..Default::default()
    };
    let (page, pages) = (ARENA_PAGE_BYTES, options.table_bytes as u32 / ARENA_PAGE_BYTES);
    Ok([
        MapHandle::create(MapType::RingBuf, Some("ring"), 0, 0, ring_bytes(options), &with(0))?,
        MapHandle::create(MapType::Array, Some("arena"), 4, page, pages, &with(BPF_F_MMAPABLE))?,
    ])
}
