//! The memory that holds the kernel's tables. It only grows, until it is emptied as a whole.

use std::io;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_unwind::Rule;
use zerocopy::IntoBytes;

use crate::shared::ArenaHeader;
use crate::shared_memory::SharedMemory;

/// There is no room left.
pub struct Full;

pub struct Arena {
    memory: SharedMemory,
    bytes: usize,
    /// The start of the free part of the area above the rules.
    top: usize,
    rules: FxHashMap<Rule, u16>,
}

impl Arena {
    pub fn new(map: BorrowedFd<'_>, bytes: usize) -> io::Result<Self> {
        let memory = SharedMemory::new(map, bytes)?;
        let mut arena = Self { memory, bytes, top: 0, rules: FxHashMap::default() };
        arena.clear();
        Ok(arena)
    }

    pub fn epoch(&self) -> u64 {
        self.memory.u64_at(offset_of!(ArenaHeader, epoch)).load(Ordering::Relaxed)
    }

    pub fn short_waits(&self) -> Duration {
        Duration::from_nanos(
            self.memory.u64_at(offset_of!(ArenaHeader, short_waits)).load(Ordering::Relaxed),
        )
    }

    /// Whether a good part is left for what samples will need.
    pub fn has_spare_room(&self) -> bool {
        self.top < self.bytes / 4 * 3 && self.rules.len() < self.max_rules() / 4 * 3
    }

    /// Frees everything. A walk that is under way sees the new epoch, and starts again as a miss.
    pub fn clear(&mut self) {
        self.memory.u64_at(offset_of!(ArenaHeader, epoch)).fetch_add(1, Ordering::SeqCst);
        self.top = self.rule_bytes();
        self.rules.clear();
    }

    /// The number of `rule`. Equal rules of all files share one.
    pub fn intern(&mut self, rule: Rule) -> Result<u16, Full> {
        if let Some(&number) = self.rules.get(&rule) {
            return Ok(number);
        }
        let number = self.rules.len() + 1;
        if number >= self.max_rules() {
            return Err(Full);
        }
        self.memory.write(number * size_of::<Rule>(), rule.as_bytes());
        self.rules.insert(rule, number as u16);
        Ok(number as u16)
    }

    /// Adds an array whose items are aligned to their size, and returns its offset.
    pub fn add<T: IntoBytes + zerocopy::Immutable>(&mut self, items: &[T]) -> Result<u32, Full> {
        let offset = self.top.next_multiple_of(size_of::<T>());
        if offset + size_of_val(items) > self.bytes {
            return Err(Full);
        }
        self.memory.write(offset, items.as_bytes());
        self.top = offset + size_of_val(items);
        Ok(offset as u32)
    }

    /// Changes a word that the kernel may be reading, after all that was added so far is visible.
    pub fn set(&mut self, offset: u32, value: u32) {
        self.memory.u32_at(offset as usize).store(value, Ordering::Release);
    }

    /// Changes the field at this offset in the [`ArenaHeader`].
    pub fn set_header(&mut self, field: usize, value: u64) {
        self.memory.u64_at(field).store(value, Ordering::Release);
    }

    fn max_rules(&self) -> usize {
        (self.bytes / 8 / size_of::<Rule>()).min(1 << 16)
    }

    fn rule_bytes(&self) -> usize {
        self.max_rules() * size_of::<Rule>()
    }
}
