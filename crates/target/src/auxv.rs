//! The auxiliary vector, in which the kernel tells a new program about itself.

use unspool_binary::ProcessAddress;

use crate::bytes::words;

#[derive(Clone, Debug, Default)]
pub struct Auxv(Vec<u64>);

impl Auxv {
    pub fn parse(bytes: &[u8]) -> Self {
        Self(words(bytes))
    }

    /// The value of one of the `AT_` keys, which are the same on both architectures.
    pub fn get(&self, key: u64) -> Option<u64> {
        self.0.as_chunks().0.iter().find(|[found, _]| *found == key).map(|&[_, value]| value)
    }

    pub fn address(&self, key: u64) -> Option<ProcessAddress> {
        self.get(key).map(ProcessAddress)
    }

    pub fn page_size(&self) -> u64 {
        let is_sane = |size: &u64| size.is_power_of_two() && (4096..=65536).contains(size);
        self.get(libc::AT_PAGESZ).filter(is_sane).unwrap_or(4096)
    }
}
