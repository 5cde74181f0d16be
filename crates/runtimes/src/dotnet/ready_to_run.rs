//! Code that was compiled ahead of time, and lies in its assembly's file.

use unspool_target::Memory;

use super::bounds::{self, Bounds};
use super::bytes::{Reads, is_address};
use super::layout::Layout;
use crate::types::dotnet::{DOTNET_INFO_COMPOSITE, DOTNET_INFO_FUNCTIONS, DOTNET_INFO_HEADER};

const MAX_HANDLERS: u64 = 4096;
const MAX_PROBES: u32 = 64;
const MAX_SECTIONS: u64 = 256;

pub struct ReadyToRun<'a> {
    pub layout: &'a Layout,
    pub memory: &'a dyn Memory,
    /// The address of its `ReadyToRunInfo`.
    pub info: u64,
    /// The address of the image.
    pub base: u64,
}

/// The first function of a method. Those of its exception handlers follow.
pub struct Entry {
    pub index: u64,
    /// Its offset in the image.
    pub start: u32,
    /// The address of its `MethodDesc`.
    pub method: u64,
}

impl ReadyToRun<'_> {
    /// The entry of the method that has the function with this index.
    pub fn entry(&self, index: u64) -> Option<Entry> {
        let field = |info: u64, offset: u32| self.memory.pointer_at(info + u64::from(offset));
        let functions = field(self.info, DOTNET_INFO_FUNCTIONS)?;
        // Several assemblies can share an image, and then they share the map.
        let shared = field(self.info, DOTNET_INFO_COMPOSITE)?;
        (index.saturating_sub(MAX_HANDLERS)..=index).rev().find_map(|index| {
            let start = self.memory.u32_at(functions + index * self.layout.function_bytes());
            // An error must end the search, or it would go on into the method before.
            let Some(start) = start else { return Some(None) };
            let mut answers = self.layout.entry_points.iter().map(|offset| {
                self.look_up(self.memory.pointer_at(shared + offset)?, self.base + u64::from(start))
            });
            let mut is_absent = false;
            let found = answers.find_map(|answer| {
                is_absent |= answer == Some(None);
                answer.flatten()
            });
            (!is_absent || found.is_some()).then_some(found.map(|method| Entry {
                index,
                start,
                method,
            }))
        })?
    }

    /// Asks the runtime's map from the code that has been called to its method. A bucket has four
    /// keys and four values. One more comes first, with their number. `None` if it is unreadable.
    fn look_up(&self, buckets: u64, code: u64) -> Option<Option<u64>> {
        const HAS_OVERFLOWED: u64 = 1 << 63;
        let count = self.memory.u32_at(buckets).filter(|&count| count > 1)?;
        let step = 1 + ((code >> 5) as u32).wrapping_add(1) % (count - 1);
        for probe in 0..count.min(MAX_PROBES) {
            let index = ((code >> 2) as u32).wrapping_add(probe.wrapping_mul(step)) % count;
            let bucket = self.memory.array_at::<64>(buckets + 64 * (u64::from(index) + 1))?;
            let words: [u64; 8] = zerocopy::transmute!(bucket);
            if let Some(slot) = words[..4].iter().position(|&key| key == code) {
                return Some(words[4 + slot] << 1).filter(|&method| is_address(method)).map(Some);
            }
            if words[4] & HAS_OVERFLOWED == 0 {
                return Some(None);
            }
        }
        None
    }

    pub fn bounds(&self, entry: &Entry) -> Option<Bounds> {
        const DEBUG_DATA: u32 = 105;
        let header = self.memory.pointer_at(self.info + u64::from(DOTNET_INFO_HEADER))?;
        let count = self.memory.offset_at(header + 12)?.min(MAX_SECTIONS);
        let mut sections = (0..count).map(|index| header + 16 + 12 * index);
        let section = sections.find(|&at| self.memory.u32_at(at) == Some(DEBUG_DATA))?;
        let array = self.base + self.memory.offset_at(section + 4)?;
        // Methods with the same data share it, and then this says how far back it lies.
        let element = self.element(array, entry.index)?;
        let (back, after) = self.number(element)?;
        let data = if back == 0 { after } else { element.checked_sub(back)? };
        bounds::read(self.memory, self.layout.release, data)
    }

    /// The address of an element in a sparse array. That has a binary tree for each 16 indices.
    fn element(&self, array: u64, index: u64) -> Option<u64> {
        let (header, trees) = self.number(array).filter(|(header, _)| index < header >> 2)?;
        let width = 1 << (header & 3).min(2);
        let root = self.memory.bytes_at(trees + index / 16 * width, width)?;
        let mut at = trees + root.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte));
        // A node says which branches it has, and where the right one is. Without either, it is the
        // only element below, and has the low bits of its index.
        for bit in [8, 4, 2, 1] {
            let (node, after) = self.number(at)?;
            at = match (index & bit != 0, node & 3) {
                (true, 2 | 3) => at + (node >> 2),
                (false, 1 | 3) => after,
                (_, 0) if node >> 2 == index % 16 => return Some(after),
                _ => return None,
            };
        }
        Some(at)
    }

    /// The number at `address`, and the address after it. Its lowest bits give its length.
    fn number(&self, address: u64) -> Option<(u64, u64)> {
        let length = u64::from(self.memory.u8_at(address)?.trailing_ones()) + 1;
        let bytes = self.memory.bytes_at(address, Some(length).filter(|&it| it <= 5)?)?;
        let value = bytes.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte));
        Some((value >> if length == 5 { 8 } else { length }, address + length))
    }
}
