//! Objects and strings in V8's heap.
//!
//! The process runs meanwhile, so any pointer can be stale, and each object's type is checked.

use unspool_binary::ProcessAddress;
use unspool_target::Memory;

use super::layout::Layout;
use crate::types::v8::V8_MAP_TYPE;

/// The longest array or string that is read, in bytes or characters.
const MAX_LENGTH: u64 = 64 << 20;
/// How many pieces a string may have.
const MAX_PIECES: usize = 1 << 16;
/// The longest name that is kept, in characters.
const MAX_NAME: u64 = 1024;

/// Where an array has its length and its elements.
const ARRAY_LENGTH: u64 = 8;
const ARRAY_START: u64 = 16;

const FIRST_NON_STRING: u16 = 128;
const ONE_BYTE: u16 = 8;
const UNCACHED: u16 = 16;
const REPRESENTATION: u16 = 7;
const SEQUENTIAL: u16 = 0;
const CONCATENATED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;

#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub layout: &'a Layout,
    pub memory: &'a dyn Memory,
}

/// The start of an object, as it was when it was read.
pub struct Object {
    pub address: u64,
    pub kind: u16,
    bytes: [u8; Self::BYTES],
}

impl Object {
    const BYTES: usize = 128;

    pub fn word(&self, offset: u64) -> u64 {
        let bytes = self.bytes.get(offset as usize..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    pub fn half(&self, offset: u64) -> u32 {
        self.word(offset) as u32
    }

    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.bytes.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes))
    }
}

/// The value of a word that holds a small integer.
pub fn small(word: u64) -> i32 {
    (word >> 32) as i32
}

/// A string's characters, which V8 keeps as Latin-1 or as UTF-16. Its positions count these.
#[derive(Debug, PartialEq)]
pub enum Text {
    Narrow(Vec<u8>),
    Wide(Vec<u16>),
}

impl Text {
    pub fn to_utf8(&self) -> String {
        match self {
            Self::Narrow(bytes) => bytes.iter().copied().map(char::from).collect(),
            Self::Wide(units) => String::from_utf16_lossy(units),
        }
    }

    fn append(&mut self, bytes: Vec<u8>, is_narrow: bool) {
        match self {
            Self::Narrow(own) if own.is_empty() && is_narrow => *own = bytes,
            Self::Narrow(own) if is_narrow => own.extend(bytes),
            Self::Narrow(own) => {
                *self = Self::Wide(own.iter().copied().map(u16::from).collect());
                self.append(bytes, is_narrow);
            }
            Self::Wide(own) if is_narrow => own.extend(bytes.into_iter().map(u16::from)),
            Self::Wide(own) => {
                own.extend(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes))
            }
        }
    }
}

impl Heap<'_> {
    pub fn word(&self, address: u64) -> Option<u64> {
        self.memory.read_u64(ProcessAddress(address))
    }

    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (length <= 2 * MAX_LENGTH).then_some(length as usize)?];
        self.memory.read(ProcessAddress(address), &mut bytes).map(|()| bytes)
    }

    pub fn words(&self, address: u64, count: u64) -> Option<Vec<u64>> {
        let bytes = self.bytes(address, count.checked_mul(8)?)?;
        Some(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// What a strong or a weak pointer leads to. If the collector has moved that, it is followed.
    pub fn object(&self, pointer: u64) -> Option<Object> {
        if pointer & 5 != 1 {
            return None;
        }
        let mut object = self.object_at(pointer & !7)?;
        if object.word(0) & 1 == 0 {
            object = self.object_at(object.word(0))?;
        }
        Some(Object { kind: self.kind_by_map(object.word(0))?, ..object })
    }

    pub fn object_of(&self, pointer: u64, kind: u16) -> Option<Object> {
        self.object(pointer).filter(|object| object.kind == kind)
    }

    pub fn kind_by_map(&self, map: u64) -> Option<u16> {
        let at = (map & 7 == 1).then(|| ProcessAddress(map - 1).plus(V8_MAP_TYPE.into()))?;
        self.memory.read_u32(at).map(|word| word as u16)
    }

    fn object_at(&self, address: u64) -> Option<Object> {
        let mut bytes = [0; Object::BYTES];
        let read = |bytes: &mut [u8]| self.memory.read(ProcessAddress(address), bytes);
        // A small object can end where its mapping does.
        let in_page = (4096 - address as usize % 4096).min(Object::BYTES);
        read(&mut bytes).or_else(|| read(&mut bytes[..in_page]))?;
        Some(Object { address, kind: 0, bytes })
    }

    /// The contents of an array of bytes.
    pub fn byte_array(&self, pointer: u64) -> Option<Vec<u8>> {
        let array = self.object(pointer)?;
        self.bytes(array.address + ARRAY_START, length(&array)?)
    }

    /// The first elements of an array, `limit` at most.
    pub fn array(&self, pointer: u64, limit: u64) -> Option<Vec<u64>> {
        let array = self.object(pointer)?;
        self.words(array.address + ARRAY_START, length(&array)?.min(limit))
    }

    /// A short string, unless it is empty.
    pub fn name(&self, pointer: u64) -> Option<String> {
        Some(self.text(pointer, MAX_NAME)?.to_utf8()).filter(|name| !name.is_empty())
    }

    /// A string, unless it is too long.
    pub fn whole_text(&self, pointer: u64) -> Option<Text> {
        let length = self.string(pointer)?.1;
        self.text(pointer, (length <= MAX_LENGTH).then_some(length)?)
    }

    fn string(&self, pointer: u64) -> Option<(Object, u64)> {
        let string = self.object(pointer).filter(|object| object.kind < FIRST_NON_STRING)?;
        let length = string.half(12).into();
        Some((string, length))
    }

    /// The first `limit` characters of a string, which can be a tree of other strings.
    fn text(&self, pointer: u64, limit: u64) -> Option<Text> {
        let (mut text, mut pieces) = (Text::Narrow(Vec::new()), vec![(pointer, 0..limit)]);
        for _ in 0..MAX_PIECES {
            let Some((pointer, wanted)) = pieces.pop() else { return Some(text) };
            let (string, length) = self.string(pointer)?;
            let (start, end) = (wanted.start, wanted.end.min(length));
            if start >= end {
                continue;
            }
            let (first, second) = (string.word(16), string.word(24));
            let characters = match string.kind & REPRESENTATION {
                SEQUENTIAL => string.address + 16,
                EXTERNAL if string.kind & UNCACHED == 0 => second,
                EXTERNAL => self.word(first.wrapping_add(8))?,
                representation => {
                    match representation {
                        THIN => pieces.push((first, start..end)),
                        SLICED => {
                            let offset = u64::try_from(small(second)).ok()?;
                            pieces.push((first, start + offset..end + offset));
                        }
                        CONCATENATED => {
                            let middle = self.string(first)?.1;
                            let rest = start.saturating_sub(middle)..end.saturating_sub(middle);
                            pieces.extend([(second, rest), (first, start..end)]);
                        }
                        _ => return None,
                    }
                    continue;
                }
            };
            let width = if string.kind & ONE_BYTE == 0 { 2 } else { 1 };
            let bytes =
                self.bytes(characters.wrapping_add(start * width), (end - start) * width)?;
            text.append(bytes, width == 1);
        }
        None
    }
}

/// The length of an array of any sort.
pub fn length(array: &Object) -> Option<u64> {
    u64::try_from(small(array.word(ARRAY_LENGTH))).ok().filter(|&length| length <= MAX_LENGTH)
}
