//! What a walk finds, and its totals.

use std::fmt;
use std::iter::Sum;

use serde::Serialize;

use crate::types::TypeId;

/// A block that the program holds.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// What `malloc` returned.
    pub address: u64,
    /// What `malloc_usable_size` would return.
    pub size: u64,
    pub type_id: Option<TypeId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub blocks: u64,
    pub bytes: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, bytes: u64) {
        self.blocks += 1;
        self.bytes += bytes;
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            blocks: a.blocks + b.blocks,
            bytes: a.bytes + b.bytes,
        })
    }
}

/// An address, which JSON spells as a hexadecimal string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hex(pub u64);

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl Serialize for Hex {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Where the memory of one arena has gone. Blocks in use count without their headers.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ArenaUsage {
    pub address: Hex,
    /// What it has taken from the kernel, by its own count.
    pub system: u64,
    pub in_use: Tally,
    /// Free chunks below the top.
    pub free: Tally,
    pub tcache: Tally,
    pub fastbins: Tally,
    /// The free space at its end.
    pub top: u64,
    /// The whole pages inside `free`.
    pub trimmable: u64,
    /// What lies behind a corrupt chunk.
    pub unwalked: u64,
}

impl ArenaUsage {
    pub fn cached(&self) -> Tally {
        [self.tcache, self.fastbins].into_iter().sum()
    }

    /// Headers, and the arena's own records.
    pub fn overhead(&self) -> u64 {
        let blocks = self.in_use.bytes + self.free.bytes + self.cached().bytes;
        self.system.saturating_sub(blocks + self.top + self.unwalked)
    }
}

/// The blocks whose usable sizes round up to one power of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SizeClass {
    pub in_use: Tally,
    pub free: Tally,
    pub cached: Tally,
}

#[derive(Debug)]
pub struct Sizes(Box<[SizeClass; 64]>);

impl Default for Sizes {
    fn default() -> Self {
        Self(Box::new([SizeClass::default(); 64]))
    }
}

impl Sizes {
    #[inline]
    pub fn of(&mut self, size: u64) -> &mut SizeClass {
        &mut self.0[(size.max(2) - 1).ilog2().min(62) as usize + 1]
    }

    /// Each class that has blocks, with its upper bound.
    pub fn classes(&self) -> impl Iterator<Item = (u64, &SizeClass)> {
        let all = self.0.iter().enumerate().map(|(power, class)| (1 << power, class));
        all.filter(|(_, class)| **class != SizeClass::default())
    }
}

/// Something that makes the result inexact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub kind: ProblemKind,
    pub address: Option<Hex>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProblemKind {
    CorruptChunk,
    CorruptList,
    LoopingList,
    CorruptArena,
    Unreadable,
    InsideMalloc,
    MmappedMismatch,
    NoRegisters,
    ThreadRan,
    OtherAllocator,
}

impl ProblemKind {
    /// Whether it says that the allocator's records disagree with each other.
    pub fn is_damage(self) -> bool {
        use ProblemKind::*;
        matches!(self, CorruptChunk | CorruptList | LoopingList | CorruptArena | MmappedMismatch)
    }

    pub fn at(self, address: u64, message: String) -> Problem {
        Problem { kind: self, address: Some(Hex(address)), message }
    }

    pub fn anywhere(self, message: String) -> Problem {
        Problem { kind: self, address: None, message }
    }
}
