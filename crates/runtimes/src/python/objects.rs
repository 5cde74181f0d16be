//! Reading CPython's objects: their types, and strings, numbers and sequences.
//!
//! Offsets are counted from the end of an object's header, which a free-threaded build makes longer.

use std::iter::successors;

use unspool_binary::ProcessAddress;
use unspool_target::Memory;

use super::layout::Layout;

/// A longer string is cut.
const MAX_CHARACTERS: u64 = 4096;
/// The most bases that are followed, since a damaged chain can be a ring.
const MAX_BASES: usize = 64;

/// In `PyTypeObject`.
const TYPE_NAME: u64 = 8;
const TYPE_SIZE: u64 = 16;
const TYPE_FLAGS: u64 = 152;
const TYPE_BASE: u64 = 240;

/// Bits of `tp_flags` that say which built-in type a type derives from.
pub mod flag {
    pub const INT: u64 = 1 << 24;
    pub const LIST: u64 = 1 << 25;
    pub const TUPLE: u64 = 1 << 26;
    pub const STR: u64 = 1 << 28;
    pub const DICT: u64 = 1 << 29;
    pub const EXCEPTION: u64 = 1 << 30;
    pub const TYPE: u64 = 1 << 31;
}

/// The objects of one process.
#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub layout: &'a Layout,
    pub memory: &'a dyn Memory,
}

impl Objects<'_> {
    /// The word that lies `offset` bytes after the header of `object`.
    pub fn field(&self, object: u64, offset: u64) -> Option<u64> {
        self.word(object, self.layout.object_header + offset)
    }

    /// The same, unless it is null.
    pub fn pointer(&self, object: u64, offset: u64) -> Option<u64> {
        self.field(object, offset).filter(|&address| address != 0)
    }

    /// The type of `object`, if that is an object at all.
    pub fn class(&self, object: u64) -> Option<u64> {
        let of = |object: u64| {
            let is_address = object.is_multiple_of(8) && object >= 4096;
            is_address.then(|| self.word(object, self.layout.object_header - 8))?
        };
        of(object).filter(|&class| of(class).is_some_and(|it| self.flags(it) & flag::TYPE != 0))
    }

    pub fn flags(&self, class: u64) -> u64 {
        self.field(class, TYPE_FLAGS).unwrap_or(0)
    }

    /// The size of its instances, without their items.
    pub fn size(&self, class: u64) -> Option<u64> {
        self.field(class, TYPE_SIZE)
    }

    pub fn has_flag(&self, object: u64, flag: u64) -> bool {
        self.class(object).is_some_and(|class| self.flags(class) & flag != 0)
    }

    pub fn class_name(&self, class: u64) -> Option<String> {
        let name = self.memory.read_c_string(ProcessAddress(self.field(class, TYPE_NAME)?), 200)?;
        Some(String::from_utf8_lossy(&name).into_owned())
    }

    pub fn type_name(&self, object: u64) -> Option<String> {
        self.class_name(self.class(object)?)
    }

    /// `class` or the base of it that is called `name`.
    pub fn base_called(&self, class: u64, name: &str) -> Option<u64> {
        let mut bases = successors(Some(class), |&it| self.pointer(it, TYPE_BASE)).take(MAX_BASES);
        bases.find(|&base| self.class_name(base).is_some_and(|it| it == name))
    }

    /// The length of a string, a `bytes`, a list, a tuple or a `dict`.
    pub fn length(&self, object: u64) -> Option<u64> {
        self.field(object, 0)
    }

    /// The first `limit` items of a list or a tuple, or members of a set.
    pub fn members(&self, object: u64, limit: u64) -> Option<Vec<u64>> {
        let (class, header) = (self.class(object)?, self.layout.object_header);
        let items = match self.flags(class) {
            flags if flags & flag::LIST != 0 => self.field(object, 8)?,
            // From 3.14 a tuple keeps its hash.
            flags if flags & flag::TUPLE != 0 => {
                object + header + if self.layout.minor_version >= 14 { 16 } else { 8 }
            }
            _ => {
                self.base_called(class, "set").or_else(|| self.base_called(class, "frozenset"))?;
                let slots = self.field(object, 16)?.saturating_add(1).min(limit.saturating_mul(16));
                let table = self.words(self.field(object, 24)?, 2 * slots)?;
                // An entry is a member and its hash. One that was deleted has the hash -1.
                let used =
                    table.as_chunks().0.iter().filter(|&&[key, hash]| key != 0 && hash != u64::MAX);
                return Some(used.map(|&[key, _]| key).take(limit as usize).collect());
            }
        };
        self.words(items, self.length(object)?.min(limit))
    }

    /// An `int`, if it fits.
    pub fn integer(&self, object: u64) -> Option<i128> {
        let size = self.has_flag(object, flag::INT).then(|| self.field(object, 0))??;
        let (count, is_negative) = match self.layout.minor_version {
            ..=11 => (size.cast_signed().unsigned_abs(), size.cast_signed() < 0),
            _ => (size >> 3, size & 3 == 2),
        };
        let digits =
            (count <= 4).then(|| self.read(object, self.layout.object_header + 8, 4 * count))??;
        let digits =
            digits.as_chunks().0.iter().rev().map(|&it| i128::from(u32::from_le_bytes(it)));
        let size = digits.fold(0, |number, digit| number << 30 | digit);
        Some(if is_negative { -size } else { size })
    }

    /// The text of `object`, if it is a string.
    pub fn text(&self, object: u64) -> Option<String> {
        self.has_flag(object, flag::STR).then(|| self.string(object))?
    }

    /// The first `limit` bytes of a `bytes`.
    pub fn bytes(&self, object: u64, limit: u64) -> Option<Vec<u8>> {
        self.read(object, self.layout.object_header + 16, self.length(object)?.min(limit))
    }

    pub fn words(&self, address: u64, count: u64) -> Option<Vec<u64>> {
        /// More than a table of ten million entries is damage.
        const MOST: u64 = 1 << 26;
        let bytes = (count <= MOST).then(|| self.read(address, 0, 8 * count))??;
        Some(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// Reads a `str`, whose forms PEP 393 describes.
    pub fn string(&self, object: u64) -> Option<String> {
        let Layout { object_header, string_data, minor_version, .. } = *self.layout;
        let length = self.word(object, object_header)?.min(MAX_CHARACTERS);
        let interned_bits =
            if minor_version >= 14 && self.layout.is_free_threaded() { 8 } else { 2 };
        let state = self.word(object, object_header + 16)? >> interned_bits;
        let (width, is_compact, is_ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
        if ![1, 2, 4].contains(&width) {
            return None;
        }
        let compact_header = string_data + if minor_version < 12 { 24 } else { 16 };
        let data = match (is_compact, is_ascii) {
            (true, true) => self.read(object, string_data, length),
            (true, false) => self.read(object, compact_header, length * width),
            (false, _) => self.read(self.word(object, compact_header)?, 0, length * width),
        }?;
        let character = |unit: &[u8]| {
            let number = unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(data.chunks_exact(width as usize).map(character).collect())
    }

    pub fn word(&self, object: u64, offset: u64) -> Option<u64> {
        self.memory.read_u64(ProcessAddress(object).plus(offset))
    }

    pub fn read(&self, object: u64, offset: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.memory.read(ProcessAddress(object).plus(offset), &mut bytes)?;
        Some(bytes)
    }
}
