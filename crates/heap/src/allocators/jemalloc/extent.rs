//! The record of an extent: `edata_t`, which was `extent_t` before 5.3.
//!
//! ```text
//!  0  e_bits      arena (12 bits), slab, three or four flags, state, size class, free slots, ...
//!  8  e_addr      the first block; a large one lies at a random place in the first page
//! 16  e_size_esn  the size, and a serial number in the bits below a page
//! 64  a slab's bitmap
//! ```

use unspool_binary::ProcessAddress;

use crate::allocators::Walk;
use crate::ranges::Span;
use crate::reader::Reader;

const SLAB: u64 = 1 << 12;
const BITMAP: u64 = 64;
/// No real block is of this class or a higher one. An extent that is not in use has the last.
const NO_CLASS: u64 = 200;
/// The layout is chosen by this many extents, spread over the heap.
const SAMPLE: usize = 500;

pub struct Extent {
    pub record: u64,
    pub address: u64,
    pub size: u64,
    bits: u64,
}

impl Extent {
    pub fn read(walk: &Walk, record: u64, page_bits: u32) -> Option<Self> {
        let [bits, address, size] = walk.reader.words(record)?;
        let size = size >> page_bits << page_bits;
        // A debugger's core has no mapping for what is only reserved.
        let is_possible = (1..1 << 46).contains(&size) && (4096..1 << 56).contains(&address);
        is_possible.then_some(Self { record, address, size, bits })
    }

    pub fn span(&self, page: u64) -> Span {
        let start = self.address & !(page - 1);
        start..start + self.size
    }

    pub fn is_in_first_arena(&self) -> bool {
        self.bits & (SLAB - 1) == 0
    }
}

pub enum Contents {
    /// Pages that hold no block. Dirty ones have not been given back to the kernel.
    Unused {
        is_dirty: bool,
    },
    Large {
        size: u64,
    },
    Slab {
        size: u64,
        bitmap: Vec<u64>,
    },
}

/// What differs between builds.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Whether it is 5.3, which has one more flag and one more bit of state than 5.2.
    pub is_new: bool,
    /// The smallest step between sizes is two to this power. Redis builds it with 3.
    quantum_bits: u64,
    page: u64,
    /// The room that a large block has for its random offset.
    padding: u64,
}

/// How many extents make sense by a layout. Slabs also do if it takes their slots for too small.
#[derive(Default)]
struct Score {
    sound: i64,
    faulty: i64,
    /// The slabs whose last slot is free. They fill from the start, so only true sizes give many.
    end_free: u64,
    /// The slabs that are the fewest pages that their slots fill exactly, as they are by default.
    of_usual_size: u64,
}

impl Layout {
    /// The layout by which the most extents make sense, if that is most of them.
    pub fn recognize(reader: &Reader, extents: &[Extent], page: u64) -> Option<Self> {
        let sample = || extents.iter().step_by(extents.len().div_ceil(SAMPLE).max(1));
        let score = |layout: &Self| {
            let mut score = Score::default();
            for extent in sample() {
                match layout.contents(reader, extent) {
                    Some(Contents::Unused { .. }) => {}
                    Some(Contents::Large { .. }) => score.sound += 1,
                    Some(Contents::Slab { size, bitmap }) => {
                        let last = extent.size / size - 1;
                        let fewest = page >> size.trailing_zeros().min(page.ilog2());
                        score.sound += 1;
                        score.end_free += (bitmap[last as usize / 64] >> (last % 64)) & 1;
                        score.of_usual_size += u64::from(extent.size == size * fewest);
                    }
                    None => score.faulty += 1,
                }
            }
            score
        };
        let all = [(false, 3), (false, 4), (true, 3), (true, 4)];
        let all = all.map(|(is_new, quantum_bits)| Self { is_new, quantum_bits, page, padding: 0 });
        let scored = all.into_iter().map(|layout| (layout, score(&layout)));
        let (layout, Score { sound, faulty, .. }) =
            scored.max_by_key(|(_, it)| (it.sound - it.faulty, it.end_free, it.of_usual_size))?;
        let is_padded = |extent: &Extent| {
            let (state, class, _) = layout.fields(extent);
            let size = layout.size_of(class.min(NO_CLASS));
            let is_large = state == 0 && extent.bits & SLAB == 0 && size >= 4 * page;
            is_large && (extent.size > size || !extent.address.is_multiple_of(page))
        };
        let padding = if extents.iter().any(is_padded) { page } else { 0 };
        (sound > 2 * faulty).then_some(Self { padding, ..layout })
    }

    /// What `extent` holds, unless its record is at odds with itself.
    pub fn contents(&self, reader: &Reader, extent: &Extent) -> Option<Contents> {
        let (state, class, free) = self.fields(extent);
        if state != 0 || class >= NO_CLASS {
            return Some(Contents::Unused { is_dirty: state <= 2 });
        }
        let size = self.size_of(class);
        if extent.bits & SLAB == 0 {
            // A small block gets an extent of its own if the profiler samples it.
            let is_sampled = size < 4 * self.page && extent.size <= 5 * self.page;
            let fits = (size / 4 * 3..=size + self.page).contains(&extent.size);
            let size = size.min(extent.size - self.padding);
            return (fits || is_sampled).then_some(Contents::Large { size });
        }
        // The option `slab_sizes` can make a slab any number of pages that its bitmap has room for.
        let count = extent.size / size;
        if size >= 4 * self.page || !(1..=self.page / 8).contains(&count) {
            return None;
        }
        let mut bitmap = vec![[0; 8]; count.div_ceil(64) as usize];
        reader.memory().read(ProcessAddress(extent.record + BITMAP), bitmap.as_flattened_mut())?;
        let bitmap: Vec<u64> = bitmap.into_iter().map(u64::from_le_bytes).collect();
        let is_within = count.is_multiple_of(64) || bitmap[bitmap.len() - 1] >> (count % 64) == 0;
        let ones: u32 = bitmap.iter().map(|bits| bits.count_ones()).sum();
        (is_within && u64::from(ones) == free).then_some(Contents::Slab { size, bitmap })
    }

    /// The state, the size class and the number of free slots.
    fn fields(&self, extent: &Extent) -> (u64, u64, u64) {
        let (state, width) = if self.is_new { (17, 3) } else { (16, 2) };
        let bits = extent.bits >> state;
        (bits % (1 << width), (bits >> width) % 256, (bits >> (width + 8)) % (self.page / 4))
    }

    /// Sizes double from 8 up to the quantum. From there on, each doubling takes four steps.
    fn size_of(&self, class: u64) -> u64 {
        let Some(index) = class.checked_sub(self.quantum_bits - 3) else { return 8 << class };
        match (index / 4, index % 4 + 1) {
            (0, step) => step << self.quantum_bits,
            (group, step) => (4 + step) << (self.quantum_bits + group - 1),
        }
    }
}
