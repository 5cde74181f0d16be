//! The twins of the types in `bpf/shared.h`.

use unspool_unwind::ArchData;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const ARENA_PAGE_BYTES: usize = 4096;
pub const CGROUP_SLOTS: u64 = 4096;
pub const CGROUP_NAME_BYTES: usize = 160;
pub const KERNEL_NAME_BYTES: usize = 384;
pub const MAX_CHOSEN: usize = 1024;

/// How much of `enum context` in `bpf/take.h` each kind of recording needs.
pub const TIMER_CONTEXTS: u32 = 1;
pub const WAIT_CONTEXTS: u32 = 4;
pub const PROBE_CONTEXTS: u32 = 12;

/// The offsets in `struct arena_header`.
pub const EPOCH: usize = 0;
pub const SHORT_WAITS: usize = 8;
pub const IS_TIMING: usize = 16;
pub const FOLLOWS_ALL: usize = 24;
pub const FOLLOWED_CGROUP: usize = 32;

pub const RECORD_SAMPLE: u32 = 0;
pub const RECORD_PAGE: u32 = 1;
pub const RECORD_WAIT: u32 = 2;
pub const RECORD_MESSAGE: u32 = 3;
pub const RECORD_CGROUP: u32 = 4;

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Config {
    pub arch: ArchData,
    pub pid_namespace: u32,
    pub own_pid: u64,
    pub follows_children: u64,
    pub timer_event: u32,
    pub wait_event: u32,
    pub period: u64,
    pub tick: u64,
    pub pointer_auth_mask: u64,
    pub ring_bytes: u64,
    pub min_wait: u64,
    pub times_running: u64,
    pub names_cgroups: u64,
    pub contexts: u64,
    pub runtimes: u64,
    pub is_wider: u64,
    pub symbol_format: [u8; 8],
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Space {
    pub as_of: u64,
    pub epoch: u64,
    pub regions: u32,
    pub region_count: u32,
}

#[derive(PartialEq, IntoBytes, Immutable)]
#[repr(C)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub base: u64,
    pub chunks: u32,
    pub rule: u32,
}

/// How every record starts.
#[derive(FromBytes)]
#[repr(C)]
pub struct RecordHead {
    pub kind: u32,
    pub slot: u32,
    pub time: u64,
}

/// The rest of `struct sample_record`.
#[derive(FromBytes)]
#[repr(C)]
pub struct SampleHead {
    pub pid: u32,
    pub tid: u32,
    pub event: u32,
    pub is_asleep: u32,
    pub weight: u64,
    pub key: u64,
    pub cgroup: u64,
    pub mappings_as_of: u64,
    pub code: [u8; 8],
    pub kernel_frames: u32,
    pub runtime_words: u32,
}
