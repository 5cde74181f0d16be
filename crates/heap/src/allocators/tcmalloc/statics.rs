//! The variables of `tcmalloc::Static`: the sizes of the classes, and their central lists.

use crate::allocators::Walk;
use crate::allocators::carrier::Carrier;
use crate::ranges::Span;
use crate::reader::Reader;

/// `kClassSizesMax`, and `kMaxSize`, which is the size of the last class.
const MOST_CLASSES: u64 = 128;
const LARGEST_CLASS: u64 = 256 << 10;

/// The size of a `CentralFreeList`, and the offsets of its fields.
const CENTRAL_SIZE: u64 = 1216;
const CLASS: u64 = 8;
/// The `next` of `empty_` and of `nonempty_`, which head lists of spans.
const SPAN_LISTS: [u64; 2] = [32, 80];
const SLOTS: u64 = 128;
const USED_SLOTS: u64 = 1152;
const MOST_SLOTS: u32 = 64;

pub struct Statics {
    /// `class_to_size_`. Class zero stands for large blocks.
    pub sizes: Vec<u64>,
    /// `central_cache_`.
    central: u64,
}

impl Statics {
    pub fn find(walk: &mut Walk, carrier: &Carrier) -> Option<Self> {
        let (reader, mut sizes, mut lists) = (walk.reader, None, Vec::new());
        carrier.scan(walk, |at, word| {
            // The sizes have 32 bits, and begin with 0, 8 and 16.
            let start = [(8 << 32, at), (16 << 32 | 8, at - 4)].into_iter().find(|it| it.0 == word);
            if let Some((_, start)) = start.filter(|_| sizes.is_none()) {
                sizes = read_sizes(reader, start);
            }
            if word == 1 && reader.word(at + CENTRAL_SIZE) == Some(2) {
                lists.push(at.wrapping_sub(CLASS + CENTRAL_SIZE));
            }
        });
        let sizes = sizes?;
        let knows_classes = |central: &u64| {
            let field = |class| central.wrapping_add(class * CENTRAL_SIZE + CLASS);
            let classes = 0..sizes.len() as u64;
            2 * classes.filter(|&class| reader.word(field(class)) == Some(class)).count()
                > sizes.len()
        };
        let central = lists.into_iter().find(knows_classes)?;
        Some(Self { sizes, central })
    }

    pub fn central_span(&self) -> Span {
        self.central..self.central + self.sizes.len() as u64 * CENTRAL_SIZE
    }

    fn lists(&self) -> impl Iterator<Item = u64> + use<> {
        self.central_span().step_by(CENTRAL_SIZE as usize).skip(1)
    }

    /// The records of a few spans that are in use.
    pub fn some_spans(&self, reader: &Reader) -> Vec<u64> {
        let heads = self.lists().flat_map(|list| SPAN_LISTS.map(|offset| list + offset));
        let firsts = heads.filter_map(|head| reader.pointer(head));
        firsts.filter(|first| !self.central_span().contains(first)).collect()
    }

    /// Where each batch of freed blocks that waits for another thread has its first link.
    pub fn batches(&self, reader: &Reader) -> Vec<u64> {
        let of_list = |list: u64| {
            let used = reader.u32(list + USED_SLOTS).unwrap_or(0).min(MOST_SLOTS);
            (0..u64::from(used)).map(move |slot| list + SLOTS + 16 * slot)
        };
        self.lists().flat_map(of_list).collect()
    }
}

fn read_sizes(reader: &Reader, start: u64) -> Option<Vec<u64>> {
    let mut sizes = Vec::new();
    for class in 0..MOST_CLASSES {
        let size = u64::from(reader.u32(start + 4 * class)?);
        if sizes.last().map_or(size != 0, |&last| size <= last || !size.is_multiple_of(8)) {
            return None;
        }
        sizes.push(size);
        if size == LARGEST_CLASS {
            return Some(sizes).filter(|sizes| sizes.len() > 32);
        }
    }
    None
}
