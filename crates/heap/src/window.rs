//! Reads that sweep through memory, in either direction.

use unspool_binary::ProcessAddress;
use unspool_target::{Memory, Target};

use crate::ranges::span;

const SMALLEST: u64 = 256;
/// Small enough to stay in the processor's cache.
const LARGEST: u64 = 64 << 10;
/// Copying this much costs about as much as a few system calls.
const NEAR: u64 = 16 << 10;

/// A buffer that grows while reads are close together, and shrinks when they jump.
pub struct Window<'a> {
    target: &'a Target,
    buffer: Box<[u8]>,
    start: u64,
    length: usize,
    size: u64,
}

impl<'a> Window<'a> {
    pub fn new(target: &'a Target) -> Self {
        let buffer = vec![0; LARGEST as usize].into();
        Self { target, buffer, start: 0, length: 0, size: SMALLEST }
    }

    #[inline]
    pub fn word(&mut self, at: u64) -> Option<u64> {
        self.buffered(at).or_else(|| self.load(at))
    }

    /// The word at `at`, if that takes no system call.
    #[inline]
    pub fn buffered(&self, at: u64) -> Option<u64> {
        let rest = self.buffer[..self.length].get(at.wrapping_sub(self.start) as usize..)?;
        rest.first_chunk().copied().map(u64::from_le_bytes)
    }

    #[cold]
    fn load(&mut self, at: u64) -> Option<u64> {
        let mapping = self.target.mapping_at(ProcessAddress(at)).map(span);
        let mapping = mapping.filter(|mapping| mapping.contains(&at))?;
        let is_near = at.abs_diff(self.start + self.size / 2) < self.size / 2 + NEAR;
        self.size = if is_near { (self.size * 4).min(LARGEST) } else { SMALLEST };
        let aligned = at & !(self.size - 1);
        let end = aligned.checked_add(self.size)?.min(mapping.end);
        self.start = aligned.max(mapping.start);
        self.length = (end - self.start) as usize;
        if self.target.read(ProcessAddress(self.start), &mut self.buffer[..self.length]).is_none() {
            (self.start, self.length) = (0, 0);
        }
        self.buffered(at).or_else(|| self.target.read_u64(ProcessAddress(at)))
    }
}
