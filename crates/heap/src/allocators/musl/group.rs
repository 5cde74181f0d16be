//! A group of slots, and the headers that say where in its slot a block lies.
//!
//! ```text
//! group:  | record | header | slot 0 ....... | header | slot 1 ....... |
//! slot:   | unused | header | the block | reserved .. their number |
//! header: the 4 bytes before a block: a flag, the slot's index and `reserved`, and an offset
//! ```

use crate::allocators::Walk;
use crate::reader::{ADDRESS_BITS, Reader};
use crate::usage::ProblemKind;

const UNIT: u64 = 16;
/// The size of a header, which takes the end of the slot before it.
const HEADER: u64 = 4;

/// `size_classes`, in units.
#[rustfmt::skip]
pub const SIZES: [u16; 48] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 20, 25, 31, 36, 42, 50, 63, 72, 84, 102, 127,
    146, 170, 204, 255, 292, 340, 409, 511, 584, 682, 818, 1023, 1169, 1364, 1637, 2047,
    2340, 2730, 3276, 4095, 4680, 5460, 6552, 8191,
];

/// The three bits of `reserved` count the unused bytes behind a block, or else say one of these.
const COUNT_AT_END: u64 = 5;
const HOLDS_GROUP: u64 = 6;
const BLOCK_IS_LATER: u64 = 7;

pub struct Group {
    pub address: u64,
    record: u64,
    /// A bit for each slot that is not in use.
    free: u32,
    /// `last_idx`, `freeable`, `sizeclass` and `maplen`.
    bits: u64,
}

struct Header(u64);

impl Header {
    fn before(walk: &mut Walk, block: u64) -> Option<Self> {
        walk.window.word(block - 8).map(Self)
    }

    fn index(&self) -> u64 {
        self.0 >> 40 & 31
    }

    fn reserved(&self) -> u64 {
        self.0 >> 45 & 7
    }

    /// In units. With the flag, it is in the four bytes before the header.
    fn offset(&self) -> u64 {
        if (self.0 >> 32) as u8 == 0 { self.0 >> 48 } else { self.0 % (1 << 32) }
    }
}

impl Group {
    /// The group of a `meta`, unless that is not in use.
    pub fn read(reader: &Reader, record: u64) -> Option<Self> {
        let [address, masks, bits] = reader.words(record + 16)?;
        let free = masks as u32 | (masks >> 32) as u32;
        (address != 0).then_some(Self { address: address & ADDRESS_BITS, record, free, bits })
    }

    pub fn count(&self, walk: &mut Walk) {
        let (slots, mapped) = (self.bits % 32 + 1, (self.bits >> 12).min(1 << 28) * 4096);
        let stride = match SIZES.get((self.bits >> 6) as usize % 64) {
            _ if slots == 1 && mapped > 0 => mapped - UNIT,
            size => size.map_or(0, |&size| UNIT * u64::from(size)),
        };
        let span = self.address..self.address + mapped.max(UNIT + slots * stride);
        if stride < 4096 {
            walk.window.cover(&span);
        }
        if stride == 0 || walk.window.word(self.address) != Some(self.record) {
            let at = self.address;
            let message = format!(
                "the group at {at:#x} does not point back to its record, as after an overflow; its \
                 blocks are left out"
            );
            walk.usage.unwalked += slots * stride;
            return walk.report(ProblemKind::CorruptChunk, at, message);
        }
        walk.own(span);
        for index in 0..slots {
            let slot = self.address + UNIT + index * stride;
            if self.free >> index & 1 == 1 {
                walk.free(1, stride);
            } else if self.count_slot(walk, index, slot, slot + stride - HEADER).is_none() {
                let message = format!(
                    "the block at or after {slot:#x} has a corrupt header, as after an overflow, \
                     and is left out"
                );
                walk.usage.unwalked += stride;
                walk.report(ProblemKind::CorruptChunk, slot, message);
            }
        }
    }

    #[inline]
    fn count_slot(&self, walk: &mut Walk, index: u64, slot: u64, end: u64) -> Option<()> {
        let is_own = |block: u64, header: &Header| {
            header.index() == index && self.address + UNIT + header.offset() * UNIT == block
        };
        let (mut block, mut header) = (slot, Header::before(walk, slot)?);
        if header.reserved() == BLOCK_IS_LATER {
            // Only 16 bits of the distance are kept, and an aligned block can be further away.
            let mut places = (slot + (header.0 >> 48) * UNIT..=end).step_by(1 << 20);
            (block, header) = places.find_map(|block| {
                Some((block, Header::before(walk, block).filter(|it| is_own(block, it))?))
            })?;
        }
        let reserved = match Some(header.reserved()).filter(|_| is_own(block, &header))? {
            HOLDS_GROUP => return Some(()),
            BLOCK_IS_LATER => return None,
            COUNT_AT_END => walk.window.word(end - 4)? % (1 << 32),
            count => count,
        };
        walk.in_use(block, (end - block).checked_sub(reserved)?);
        Some(())
    }
}
