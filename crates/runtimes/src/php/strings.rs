//! PHP's strings, which may have been freed by the time that they are read.

use unspool_binary::ProcessAddress;
use unspool_target::Memory;
use unspool_unwind::mix;

/// Where the hash is, and where the characters are. The length lies between.
const HASH: usize = 8;
const DATA: usize = 24;
/// Room for a closure's name, which holds a path, or for nested calls of `eval`.
const MAX_LENGTH: u64 = 1 << 16;
/// Its type, and the bits beside that which hold flags.
const STRING: u32 = 6;
const FLAGS: u32 = 0x3f0;
/// `IS_STR_INTERNED` and `IS_STR_PERMANENT`
const PERMANENT: u32 = 1 << 6 | 1 << 8;

/// A `zend_string`, with its header.
pub struct Text {
    address: u64,
    bytes: Vec<u8>,
}

impl Text {
    /// The string at `address`, unless its characters have stopped matching its hash.
    pub fn read(address: u64, memory: &dyn Memory) -> Option<Self> {
        let start = ProcessAddress(address);
        let length = memory.read_u64(start.plus(16)).filter(|&length| length <= MAX_LENGTH)?;
        let mut text = Self { address, bytes: vec![0; DATA + length as usize] };
        memory.read(start, &mut text.bytes)?;
        let (hash, data) = (text.word(HASH), &text.bytes[DATA..]);
        let is_intact = match hash {
            // Freeing it puts a pointer in place of its type.
            0 => text.flags() & !FLAGS == STRING,
            // A `char` has a sign on x86-64, and none on arm64.
            _ => {
                hash == digest(data.iter().map(|&it| i64::from(it.cast_signed()).cast_unsigned()))
                    || hash == digest(data.iter().map(|&it| it.into()))
            }
        };
        (is_intact && text.word(HASH + 8) == length).then_some(text)
    }

    /// Adds it to a stamp, as `php_stamp` in `frames.h` does.
    pub fn stamp(&self, stamp: u64) -> u64 {
        let (hash, length) = (self.word(HASH), self.word(HASH + 8));
        let stamp = mix(mix(stamp, hash), length);
        if hash != 0 {
            return stamp;
        }
        let end = self.bytes.len() - if length >= 32 { 16 } else { 0 };
        [self.address, self.word(end - 16), self.word(end - 8)].into_iter().fold(stamp, mix)
    }

    /// Whether it outlasts the request, as those in OPcache's shared memory do.
    pub fn is_permanent(&self) -> bool {
        self.flags() & PERMANENT == PERMANENT
    }

    /// Its characters up to the first NUL, after which an anonymous class has its place.
    pub fn shown(&self) -> String {
        let data = &self.bytes[DATA..];
        String::from_utf8_lossy(&data[..memchr::memchr(0, data).unwrap_or(data.len())]).into()
    }

    fn flags(&self) -> u32 {
        (self.word(0) >> 32) as u32
    }

    fn word(&self, offset: usize) -> u64 {
        self.bytes[offset..].first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes))
    }
}

/// Bernstein's hash, with the top bit set.
fn digest(characters: impl Iterator<Item = u64>) -> u64 {
    characters.fold(5381, |hash: u64, next| hash.wrapping_mul(33).wrapping_add(next)) | 1 << 63
}
