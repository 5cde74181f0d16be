//! The records of spans, and `TCMalloc_PageMap2`, which leads to them in two steps.

use super::statics::Statics;
use crate::allocators::Walk;
use crate::ranges::touched;
use crate::reader::Reader;
use crate::usage::ProblemKind;

const ADDRESS_BITS: u32 = 48;
/// The sizes that a page can be given when tcmalloc is built, the usual one first.
const PAGE_BITS: [u32; 7] = [13, 15, 16, 12, 14, 17, 18];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    InUse,
    Free,
    /// Free, and given back to the kernel.
    Returned,
}

/// A `Span`.
pub struct Record {
    /// The number of its first page.
    pub first: u64,
    pub pages: u64,
    /// The first of its free blocks.
    pub objects: u64,
    /// How many of its blocks are in use or cached.
    pub used: u64,
    pub class: usize,
    pub location: Location,
}

impl Record {
    fn read(reader: &Reader, address: u64) -> Option<Self> {
        let [first, pages, _, _, objects, bits] = reader.words(address)?;
        let locations = [Location::InUse, Location::Free, Location::Returned];
        let location = *locations.get((bits >> 24) as usize % 4)?;
        let (used, class) = (bits % (1 << 16), usize::from((bits >> 16) as u8));
        let is_possible = (1..1 << 36).contains(&first) && (1..1 << 30).contains(&pages);
        is_possible.then_some(Self { first, pages, objects, used, class, location })
    }
}

pub struct PageMap {
    pub page_bits: u32,
    leaf_bits: u32,
    root: u64,
}

impl PageMap {
    /// Finds the map by the leaf that has a known span, among the `pointers` in tcmalloc's data.
    pub fn find(walk: &Walk, statics: &Statics, pointers: &[(u64, u64)]) -> Option<Self> {
        let reader = walk.reader;
        let known = statics.some_spans(reader).into_iter();
        let known: Vec<_> = known.filter_map(|at| Some((at, Record::read(reader, at)?))).collect();
        let fits = |page_bits: &u32| {
            let is_sound = |(_, record): &&(u64, Record)| {
                let span = record.first << page_bits..(record.first + record.pages) << page_bits;
                walk.is_mapped(&span) && (record.objects == 0 || span.contains(&record.objects))
            };
            2 * known.iter().filter(is_sound).count() > known.len()
        };
        let page_bits = PAGE_BITS.into_iter().find(fits)?;
        let leaf_bits = (ADDRESS_BITS - page_bits).div_ceil(2);
        let root = known.iter().find_map(|(address, record)| {
            let (high, low) = (record.first >> leaf_bits, record.first % (1 << leaf_bits));
            let has_it = |(_, leaf): &&(u64, u64)| reader.word(leaf + 8 * low) == Some(*address);
            pointers.iter().find(has_it)?.0.checked_sub(8 * high)
        })?;
        Some(Self { page_bits, leaf_bits, root })
    }

    /// Visits the spans in order of address, and names them and the map as tcmalloc's.
    pub fn each_span(
        &self,
        walk: &mut Walk,
        pointers: &[(u64, u64)],
        mut visit: impl FnMut(&mut Walk, &Record),
    ) {
        let root = self.root..self.root + (8 << (ADDRESS_BITS - self.page_bits - self.leaf_bits));
        // Only a span's first and last pages are sure to lead to it. The others may be stale.
        let (mut next, mut is_lost, mut records) = (0, false, Vec::new());
        for &(slot, leaf) in pointers.iter().filter(|(slot, _)| root.contains(slot)) {
            let (whole, mut entries) = (leaf..leaf + (8 << self.leaf_bits), Vec::new());
            for part in touched(walk.target, &whole) {
                walk.window.scan(&part, |at, entry| {
                    let page = ((slot - self.root) / 8) << self.leaf_bits | ((at - leaf) / 8);
                    entries.extend((entry != 0).then_some((page, entry)));
                });
            }
            records.push(whole);
            for (page, entry) in entries {
                if page < next {
                    continue;
                }
                let Some(record) = Record::read(walk.reader, entry).filter(|it| it.first == page)
                else {
                    self.lose(walk, page, std::mem::replace(&mut is_lost, true));
                    continue;
                };
                (next, is_lost) = (page + record.pages, false);
                walk.own(page << self.page_bits..next << self.page_bits);
                if records.last().is_none_or(|last| !last.contains(&entry)) {
                    records.push(entry & !4095..(entry | 4095) + 1);
                }
                visit(walk, &record);
            }
        }
        records.into_iter().for_each(|span| walk.own(span));
    }

    fn lose(&self, walk: &mut Walk, page: u64, is_reported: bool) {
        let at = page << self.page_bits;
        walk.usage.unwalked += 1 << self.page_bits;
        if !is_reported {
            let message = format!("the span at {at:#x} has a corrupt record, and is left out");
            walk.report(ProblemKind::CorruptArena, at, message);
        }
    }
}
