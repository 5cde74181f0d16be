//! `mp_`, which has glibc's own totals for mmapped chunks, and the start of the main arena.

use super::arena::Arena;
use super::{FLAGS, Malloc};
use crate::reader::Reader;

const DEFAULT_MMAP_MAX: u32 = 65536;

#[derive(Debug)]
pub struct Parameters {
    pub n_mmaps: u64,
    pub mmapped_mem: u64,
    pub sbrk_base: u64,
    /// In 2.43, `mmapped_mem` gains 16 bytes for good each time `realloc` remaps a chunk.
    pub overcounts: bool,
}

/// Where the main arena starts if all of it came from `sbrk`.
pub fn contiguous_base(reader: &Reader, main: &Arena) -> Option<u64> {
    main.top.checked_add(reader.word(main.top + 8)? & !FLAGS)?.checked_sub(main.system_mem)
}

/// Fields come and go at both ends of the structure, so this looks for its middle: `n_mmaps`,
/// `n_mmaps_max`, `max_n_mmaps`, `no_dyn_threshold`, `mmapped_mem` and `max_mmapped_mem`.
pub fn find(reader: &Reader, malloc: &Malloc, main: Option<&Arena>) -> Option<Parameters> {
    let main = main?;
    let (page, base) = (reader.target.page_size(), contiguous_base(reader, main));
    let overcounts = !malloc.layout.has_fastbins();
    let candidate = |at: u64| {
        let limit = reader.u32(at + 4)?;
        let is_tuned = reader.u32(at + 12).filter(|&flag| flag <= 1)? == 1;
        if limit != DEFAULT_MMAP_MAX && !is_tuned {
            return None;
        }
        let sizes = (at + 16).next_multiple_of(8);
        let now = (u64::from(reader.u32(at)?), reader.word(sizes)?);
        let most = (u64::from(reader.u32(at + 8)?), reader.word(sizes + 8)?);
        let is_total = |(count, bytes): (u64, u64)| {
            let is_whole = (count == 0) == (bytes == 0) && bytes.is_multiple_of(page);
            (is_whole || (overcounts && most.0 > 0 && bytes.is_multiple_of(16)))
                && count * page <= bytes
        };
        if !(is_total(now) && is_total(most) && now.0 <= most.0 && now.1 <= most.1) {
            return None;
        }
        // Old versions have `max_total_mem` first, and leave it at zero.
        let sbrk_base = match main.system_mem {
            0 => 0,
            _ => reader.pointer(sizes + 16).or_else(|| reader.pointer(sizes + 24))?,
        };
        let score = 2 * u8::from(Some(sbrk_base) == base) + u8::from(limit == DEFAULT_MMAP_MAX);
        let is_mapped = sbrk_base == 0 || reader.mapping(sbrk_base).is_some_and(|m| m.writable);
        let parameters = Parameters { n_mmaps: now.0, mmapped_mem: now.1, sbrk_base, overcounts };
        (score > 0 && is_mapped).then_some((score, parameters))
    };
    // The linker keeps a file's variables close together, and a static program has much else.
    let near = main.address.saturating_sub(64 << 10)..main.address + (64 << 10);
    let places = malloc.data.start.max(near.start & !3)..malloc.data.end.min(near.end);
    places.step_by(4).filter_map(candidate).max_by_key(|(score, _)| *score).map(|(_, found)| found)
}
