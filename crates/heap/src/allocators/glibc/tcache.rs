//! Each thread's `tcache_perthread_struct`, found through its thread-local storage or by its
//! contents.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;
use unspool_binary::ProcessAddress;

use super::lists::{Cached, Kind, List};
use super::{FLAGS, HEADER, IS_MMAPPED, MIN_CHUNK, Malloc};
use crate::ranges::Ranges;
use crate::reader::Reader;
use crate::tls;
use crate::usage::Problem;

const SMALL_BINS: u64 = 64;

/// An array of counts, and then one of lists.
struct Shape {
    bins: u64,
    count_size: u64,
}

/// From 2.26, from 2.30, and from 2.42, which counts free slots instead of entries.
const SHAPES: [Shape; 3] = [
    Shape { bins: 64, count_size: 1 },
    Shape { bins: 64, count_size: 2 },
    Shape { bins: 76, count_size: 2 },
];

impl Shape {
    /// A chunk keeps a remainder that is too small to split off.
    fn fits(&self, chunk_size: u64) -> bool {
        let needed = (self.bins * (self.count_size + 8) + 8).next_multiple_of(16);
        chunk_size == needed || chunk_size == needed + 16
    }
}

struct Tcache {
    address: u64,
    lists: Vec<List>,
    /// How many chunks its counts say that the lists have.
    chunks: usize,
    /// How many of its bins make no sense.
    faults: usize,
}

/// The addresses of the running threads' caches, and all their lists.
pub fn of_threads(
    reader: &Reader,
    malloc: &Malloc,
    problems: &mut Vec<Problem>,
) -> (FxHashSet<u64>, Vec<List>) {
    let mut caches = Vec::new();
    // The variable is as far from every thread's pointer, so it is searched for only once.
    let mut offset = None;
    for (_, pointer) in tls::thread_pointers(reader.target, problems) {
        // One bin may be changing, and a few among many may be corrupt.
        let read = |slot| {
            let own = read(reader, reader.pointer(slot)?, usize::MAX);
            own.filter(|own| own.faults <= 1 + own.lists.len() / 3)
        };
        if let Some(offset) = offset {
            caches.extend(read(pointer.wrapping_add(offset)));
            continue;
        }
        let slots = malloc.static_area.around(reader, pointer).step_by(8);
        let found = slots.filter_map(|slot| Some((slot, read(slot)?)));
        let sound = |own: &Tcache| own.lists.iter().filter(|l| starts_well(reader, l)).count();
        if let Some((slot, own)) = found.max_by_key(|(_, own)| (sound(own), own.lists.len())) {
            offset = (sound(&own) > 0).then_some(slot.wrapping_sub(pointer));
            caches.push(own);
        }
    }
    let addresses = caches.iter().map(|own| own.address).collect();
    (addresses, caches.into_iter().flat_map(|own| own.lists).collect())
}

/// Whether a block with this usable size can be a cache.
#[inline]
pub fn has_size(usable: u64, page: u64) -> bool {
    SHAPES.iter().any(|shape| shape.fits(usable + 8)) || fills(usable, page)
}

/// Whether this is the size of a chunk or a block that has one page to itself. A cache gets one if
/// the threshold for `mmap` is low, or if there is no room in an arena.
#[inline]
fn fills(size: u64, page: u64) -> bool {
    (page - 2 * HEADER..=page).contains(&size)
}

/// The lists of the block at `address`, if it is beyond doubt a cache that has some. The other
/// threads' caches stay after a `fork`, as does the main thread's after its exit.
#[cold]
pub fn without_thread(reader: &Reader, address: u64) -> Option<Vec<List>> {
    let own = read(reader, address, 0).filter(|own| !own.lists.is_empty())?;
    let mut problems = Vec::new();
    let found = Cached::follow(reader.target, own.lists.clone(), &Ranges::default(), &mut problems);
    (problems.is_empty() && found.count() == own.chunks).then_some(own.lists)
}

/// The block at `address` as a cache, unless more than `tolerated` of its bins make no sense.
fn read(reader: &Reader, address: u64, tolerated: usize) -> Option<Tcache> {
    let field = reader.word(address - 8).filter(|_| address.is_multiple_of(16))?;
    let size = field & !FLAGS;
    // A whole page does not tell the shape.
    let is_page = field & IS_MMAPPED != 0 && fills(size, reader.target.page_size());
    let shapes = SHAPES.iter().filter(|shape| is_page || shape.fits(size));
    let readings = shapes.filter_map(|shape| read_as(reader, address, shape, tolerated));
    readings.min_by_key(|own| (own.faults, Reverse(own.lists.len())))
}

fn read_as(reader: &Reader, address: u64, shape: &Shape, tolerated: usize) -> Option<Tcache> {
    let mut bytes = vec![0; (shape.bins * (shape.count_size + 8)) as usize];
    reader.memory().read(ProcessAddress(address), &mut bytes)?;
    let (counts, heads) = bytes.split_at((shape.bins * shape.count_size) as usize);
    let counts = counts.chunks(shape.count_size as usize);
    let counts = counts.map(|count| u16::from_le_bytes([count[0], *count.get(1).unwrap_or(&0)]));
    let when_empty = if shape.bins == SMALL_BINS { 0 } else { counts.clone().max()? };
    let mut own = Tcache { address, lists: Vec::new(), chunks: 0, faults: 0 };
    for ((bin, count), first) in (0..).zip(counts).zip(heads.as_chunks().0) {
        let head = address + shape.bins * shape.count_size + 8 * bin;
        let size = (bin < SMALL_BINS).then_some(MIN_CHUNK + 16 * bin);
        let list = List { kind: Kind::Tcache, head, first: u64::from_le_bytes(*first), size };
        own.chunks += usize::from(count.abs_diff(when_empty));
        if list.first == 0 {
            own.faults += usize::from(count != when_empty);
        } else if starts_well(reader, &list) {
            own.faults += usize::from(count == when_empty);
            own.lists.push(list);
        } else {
            own.faults += 1;
            own.lists.extend((count != when_empty).then_some(list));
        }
        if own.faults > tolerated {
            return None;
        }
    }
    Some(own)
}

fn starts_well(reader: &Reader, list: &List) -> bool {
    let size = reader.word(list.first.wrapping_sub(HEADER - 8));
    list.first.is_multiple_of(16)
        && size.is_some_and(|size| list.size.is_none_or(|own| own == size & !FLAGS))
}
