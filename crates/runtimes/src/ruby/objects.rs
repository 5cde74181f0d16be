//! Reading Ruby's strings and arrays, and stamping objects as `objects.h` does.

use std::ops::Range;

use unspool_binary::ProcessAddress;
use unspool_target::Memory;
use unspool_unwind::mix;

use super::layout::Layout;
use crate::types::ruby::{
    RUBY_ARRAY, RUBY_CLASS, RUBY_CLASS_PATH, RUBY_CLASS_VARIABLES, RUBY_EMBEDDING,
    RUBY_INTERNAL_MASK, RUBY_MODULE, RUBY_STAMPED_BYTES, RUBY_STRING, RUBY_TYPE_MASK,
};

/// A longer string is cut.
const MAX_STRING_BYTES: u64 = 4096;
/// No more of a file's variables are searched than this.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;

/// The objects of one process.
#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub layout: &'a Layout,
    pub memory: &'a dyn Memory,
}

impl<'a> Objects<'a> {
    pub fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.memory.read_u64(ProcessAddress(address).plus(offset))
    }

    /// The same, unless it is null.
    pub fn pointer(&self, address: u64, offset: u64) -> Option<u64> {
        self.word(address, offset).filter(|&word| word != 0)
    }

    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.memory.read(ProcessAddress(address), words.as_flattened_mut())?;
        Some(words.map(u64::from_le_bytes))
    }

    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        if length > 0 {
            self.memory.read(ProcessAddress(address), &mut bytes)?;
        }
        Some(bytes)
    }

    /// Each word in `range` that may point at something outside `file`, after its own address.
    pub fn pointers(
        self,
        range: Range<u64>,
        file: Range<u64>,
    ) -> impl Iterator<Item = (u64, u64)> + 'a {
        let places = (range.start.wrapping_add(7) & !7..range.end).step_by(8);
        let words = places.take(MAX_SEARCHED_BYTES as usize / 8);
        let words = words.filter_map(move |at| Some((at, self.word(at, 0)?)));
        words.filter(move |(_, to)| {
            to.is_multiple_of(8) && (1 << 16..1 << 56).contains(to) && !file.contains(to)
        })
    }

    /// The type of an object on the heap, such as `RUBY_STRING` or `RUBY_ISEQ`.
    pub fn type_of(&self, object: u64) -> Option<u32> {
        let flags = self.word(Some(object).filter(|it| it.is_multiple_of(8))?, 0)? as u32;
        let is_internal = flags & RUBY_TYPE_MASK == 0x1a;
        Some(flags & if is_internal { RUBY_INTERNAL_MASK } else { RUBY_TYPE_MASK })
    }

    pub fn is_class(&self, object: u64) -> bool {
        matches!(self.type_of(object), Some(RUBY_CLASS | RUBY_MODULE))
    }

    pub fn is_singleton(&self, class: u64) -> bool {
        // In a module, that flag has another meaning.
        self.word(class, 0).is_some_and(|flags| {
            flags as u32 & RUBY_TYPE_MASK == RUBY_CLASS && flags & self.layout.singleton_flag != 0
        })
    }

    /// Where a string has its bytes, and how many.
    fn extent(&self, string: u64) -> Option<(u64, u64)> {
        let [flags, _, length, bytes] = self.words(string)?;
        (flags as u32 & RUBY_TYPE_MASK == RUBY_STRING).then_some(match self.layout.version {
            _ if flags as u32 & RUBY_EMBEDDING != 0 => (bytes, length),
            301 => (string.wrapping_add(16), flags >> 14 & 31),
            _ => (string.wrapping_add(24), length),
        })
    }

    pub fn string(&self, string: u64) -> Option<String> {
        let (start, length) = self.extent(string)?;
        Some(String::from_utf8_lossy(&self.bytes(start, length.min(MAX_STRING_BYTES))?).into())
    }

    pub fn item(&self, array: u64, index: u64) -> Option<u64> {
        let [flags, _, length, _, items] = self.words(array)?;
        let (items, length) = match self.layout.version {
            _ if flags as u32 & RUBY_TYPE_MASK != RUBY_ARRAY => return None,
            _ if flags as u32 & RUBY_EMBEDDING == 0 => (items, length),
            301 => (array.wrapping_add(16), flags >> 15 & 3),
            _ => (array.wrapping_add(16), flags >> 15 & 127),
        };
        self.word(items, 8 * Some(index).filter(|&index| index < length)?)
    }

    /// The string that an iseq's path is, or starts with.
    pub fn path(&self, path: u64) -> u64 {
        self.item(path, 0).unwrap_or(path)
    }

    pub fn stamp_string(&self, string: u64) -> Option<u64> {
        let (start, length) = self.extent(string)?;
        let size = length.min(RUBY_STAMPED_BYTES.into());
        let mut tail = self.bytes(start.wrapping_add(length - size), size)?;
        tail.resize(RUBY_STAMPED_BYTES as usize, 0);
        let words = tail.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        Some(words.fold(length.wrapping_add(1), mix))
    }

    pub fn stamp_class(&self, owner: u64) -> u64 {
        let word = |object, offset: u32| self.word(object, offset.into()).unwrap_or(0);
        let field = |class, offset| match self.layout.version {
            302 => word(word(class, RUBY_CLASS_VARIABLES), 0),
            _ => word(class, offset),
        };
        let class = match self.layout.version {
            _ if owner == 0 => return 0,
            301 => return mix(owner, word(owner, RUBY_CLASS_VARIABLES)),
            _ if self.is_singleton(owner) => field(owner, self.layout.class_attached as u32),
            _ => owner,
        };
        if class != owner && !self.is_class(class) {
            return owner;
        }
        mix(mix(owner, class), self.stamp_string(field(class, RUBY_CLASS_PATH)).unwrap_or(0))
    }
}
