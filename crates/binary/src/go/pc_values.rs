//! Go's encoding of a number that changes along a function: pairs of varints, for the change in
//! the number and the length of code that it holds for.

use std::ops::Range;

use crate::ElfAddress;

pub(super) struct PcValues<'a> {
    bytes: &'a [u8],
    /// What is left of the function.
    rest: Range<ElfAddress>,
    /// The size of the shortest instruction, in which lengths are counted.
    quantum: u64,
    value: Option<i32>,
}

impl<'a> PcValues<'a> {
    pub fn new(bytes: &'a [u8], function: Range<ElfAddress>, quantum: u8) -> Self {
        Self { bytes, rest: function, quantum: quantum.into(), value: None }
    }

    pub fn at(mut self, address: ElfAddress) -> Option<i32> {
        self.find(|(range, _)| range.contains(&address)).map(|(_, value)| value)
    }

    fn varint(&mut self) -> Option<u32> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = *self.bytes.split_off_first()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn row(&mut self) -> Option<(Range<ElfAddress>, i32)> {
        // No change ends the table, except in the first pair.
        let change = self.varint().filter(|&change| change != 0 || self.value.is_none())?;
        let change = (change >> 1) as i32 ^ -((change & 1) as i32);
        let value = *self.value.insert(self.value.unwrap_or(-1).wrapping_add(change));
        let length = u64::from(self.varint()?) * self.quantum;
        let start = self.rest.start;
        self.rest.start = ElfAddress(start.0.saturating_add(length)).min(self.rest.end);
        Some((start..self.rest.start, value))
    }
}

impl Iterator for PcValues<'_> {
    type Item = (Range<ElfAddress>, i32);

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            match self.row() {
                Some((range, _)) if range.is_empty() => {}
                Some(row) => return Some(row),
                None => self.rest.start = self.rest.end,
            }
        }
        None
    }
}
