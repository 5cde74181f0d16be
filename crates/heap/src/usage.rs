//! What a walk finds, and its totals.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub blocks: u64,
    pub bytes: u64,
}

impl Tally {
    #[inline]
    pub fn count(&mut self, bytes: u64) {
        self.count_many(1, bytes);
    }

    /// Counts `blocks` of `size` bytes each.
    #[inline]
    pub fn count_many(&mut self, blocks: u64, size: u64) {
        *self += Self { blocks, bytes: blocks.saturating_mul(size) };
    }
}

/// A corrupt heap can claim any size, so the sum of bytes stops at the largest number.
impl Add for Tally {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { blocks: self.blocks + other.blocks, bytes: self.bytes.saturating_add(other.bytes) }
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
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

    pub fn merge(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().zip(other.0.iter()) {
            own.in_use += other.in_use;
            own.free += other.free;
            own.cached += other.cached;
        }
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
