//! Small reads from scattered places.

use unspool_binary::ProcessAddress;
use unspool_target::{Mapping, Memory, PageCache, Target, TargetFile};

/// The bits that a user-space address can have on either architecture.
pub const ADDRESS_BITS: u64 = (1 << 56) - 1;

/// A target that is held still, behind a cache of a few pages.
pub struct Reader<'a> {
    pub target: &'a Target,
    cache: PageCache<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self { target, cache: PageCache::new(target) }
    }

    pub fn memory(&self) -> &dyn Memory {
        &self.cache
    }

    pub fn bytes<const N: usize>(&self, at: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.cache.read(ProcessAddress(at), &mut bytes).map(|()| bytes)
    }

    pub fn u16(&self, at: u64) -> Option<u16> {
        self.bytes(at).map(u16::from_le_bytes)
    }

    pub fn u32(&self, at: u64) -> Option<u32> {
        self.bytes(at).map(u32::from_le_bytes)
    }

    pub fn word(&self, at: u64) -> Option<u64> {
        self.bytes(at).map(u64::from_le_bytes)
    }

    pub fn words<const N: usize>(&self, at: u64) -> Option<[u64; N]> {
        words_in(&self.cache, at)
    }

    /// Like [`Self::words`], for a place near which nothing else will be read.
    pub fn sparse_words<const N: usize>(&self, at: u64) -> Option<[u64; N]> {
        words_in(self.target, at)
    }

    /// The word at `at`, if it can be an address. Adding an offset to it cannot overflow.
    pub fn pointer(&self, at: u64) -> Option<u64> {
        self.word(at).filter(|word| (4096..=ADDRESS_BITS).contains(word))
    }

    pub fn text(&self, at: u64) -> Option<String> {
        String::from_utf8(self.cache.read_c_string(ProcessAddress(at), 16 << 10)?).ok()
    }

    pub fn mapping(&self, at: u64) -> Option<&'a Mapping> {
        self.target.mapping_at(ProcessAddress(at))
    }

    pub fn file(&self, at: u64) -> Option<&'a TargetFile> {
        self.target.file_at(ProcessAddress(at))
    }
}

fn words_in<const N: usize>(memory: &impl Memory, at: u64) -> Option<[u64; N]> {
    let mut words = [[0; 8]; N];
    memory.read(ProcessAddress(at), words.as_flattened_mut())?;
    Some(words.map(u64::from_le_bytes))
}

/// The last part of a mapped file's path.
pub fn file_name(file: &TargetFile) -> &str {
    file.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
