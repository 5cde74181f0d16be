//! The kernel's set of the sampled blocks that have not been freed. See `bpf/blocks.h`.

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use zerocopy::IntoBytes;

/// It is right even when the report of a free has been lost.
pub struct LiveBlocks(pub(super) MapHandle);

impl LiveBlocks {
    /// Whether a sample's key is a block's, and not the address of a mapping.
    pub fn is_block(key: u64) -> bool {
        key >> 63 == 1
    }

    /// Whether the block with this key is in the set.
    pub fn contains(&self, key: u64) -> bool {
        self.0.lookup_into(key.as_bytes(), &mut [0], MapFlags::ANY).unwrap_or(true)
    }

    /// Takes out a block of a program that has ended. Returns whether it was in the set.
    pub fn remove(&self, key: u64) -> bool {
        self.0.delete(key.as_bytes()).is_ok()
    }

    /// How many it must hold: those of 256 GiB in use, within bounds on its own memory.
    pub(super) fn capacity(interval: u32) -> u32 {
        ((256u64 << 30) / u64::from(interval)).clamp(1 << 16, 1 << 22) as u32
    }
}
