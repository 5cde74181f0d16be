//! Version 3: `_mi_page_map` leads from each slice to the record of its page, in two steps.
//!
//! ```text
//!  0  xthread_id, with flags in its low bits     24  local_free      48  where the blocks start
//!  8  free                                       32  xthread_free    56  keys, at 64 before 3.2
//! 16  used, capacity and reserved, of 16 bits    40  block_size      88  memid, or a little later
//! ```

use super::SLICE;
use super::page::{Keys, Page, report_corrupt};
use crate::allocators::Walk;
use crate::allocators::carrier::Carrier;
use crate::ranges::{Span, touched};
use crate::reader::Reader;

const SUBMAP_ENTRIES: u64 = 1 << 13;
const HAS_ALIGNED: u64 = 2;

/// The top of the map. Its first entry points to a submap that lies right behind it.
pub fn find(walk: &mut Walk, carrier: &Carrier) -> Option<Span> {
    carrier.pointers(walk).into_iter().find_map(|(_, start)| {
        let end = walk.reader.pointer(start).filter(|_| start.is_multiple_of(4096))?;
        // Addresses have between 39 and 57 bits, of which a submap covers 29.
        let size = end.checked_sub(start).filter(|size| (8 << 10..=8 << 28).contains(size))?;
        (size.is_power_of_two() && walk.reader.word(end + 8)? == 0).then_some(start..end)
    })
}

/// Counts the blocks of all pages. Returns whether their layout is known.
pub fn walk(walk: &mut Walk, map: Span) -> bool {
    // Each page's record, and the first slice that leads to it.
    let mut records: Vec<(u64, u64)> = Vec::new();
    // The first submap only gives the null pointer an empty page, and in 3.0 it is cut short.
    for (index, submap) in entries(walk, &map).into_iter().filter(|&(index, _)| index > 0) {
        let submap = submap..submap.saturating_add(8 * SUBMAP_ENTRIES);
        if !walk.is_mapped(&submap) {
            report_corrupt(walk, submap.start);
            continue;
        }
        for (low, record) in entries(walk, &submap) {
            let slice = (index * SUBMAP_ENTRIES + low) * SLICE;
            if records.last().is_none_or(|&(last, _)| last != record) {
                records.push((record, slice));
            }
        }
        walk.own(submap);
    }
    walk.own(map);
    let mut faults = 0;
    for &(record, slice) in &records {
        let Some(page) = read(walk.reader, record, slice) else {
            report_corrupt(walk, record);
            faults += 1;
            continue;
        };
        let end = (page.start + page.reserved * page.block_size).next_multiple_of(SLICE);
        walk.own(arena(walk, record, slice).unwrap_or(record.min(slice)..end));
        page.count(walk, &[]);
    }
    3 * faults <= records.len()
}

/// The index and the value of each word in `table` that is not zero.
fn entries(walk: &mut Walk, table: &Span) -> Vec<(u64, u64)> {
    let mut found = Vec::new();
    for part in touched(walk.target, table) {
        walk.window.scan(&part, |at, word| {
            found.extend((word != 0).then_some(((at - table.start) / 8, word)));
        });
    }
    found
}

fn read(reader: &Reader, record: u64, slice: u64) -> Option<Page> {
    let [flags, free, counts, local_free, thread_free, block_size, place, rest @ ..] =
        reader.words::<10>(record)?;
    // From 3.4, the start is given in words from the record.
    let starts = [place, record + 8 * u64::from(place as u32)];
    let start = starts.into_iter().find(|start| start.wrapping_sub(slice) <= 2 * SLICE)?;
    let [used, capacity, reserved] = [0, 16, 32].map(|shift| u64::from((counts >> shift) as u16));
    let page = Page {
        record,
        start,
        block_size,
        reserved,
        capacity,
        used,
        free: [free, local_free],
        thread_free: thread_free & !1,
        // Before 3.2, two small fields precede the keys.
        keys: Keys::among(if rest[0] < 1 << 16 { [rest[1], rest[2]] } else { [rest[0], rest[1]] }),
        has_aligned: flags & HAS_ALIGNED != 0,
    };
    Some(page).filter(|page| page.is_sound() && reserved > 0)
}

/// The arena that a page is part of. Its `memid` has the arena's address and its own first slice.
fn arena(walk: &Walk, record: u64, slice: u64) -> Option<Span> {
    let words = walk.reader.words::<6>(record + 88)?;
    let is_own = |pair: &&[u64]| {
        pair[0] != 0 && pair[0].wrapping_add(u64::from(pair[1] as u32) * SLICE) == slice
    };
    let start = words.windows(2).find(is_own)?[0];
    // `slice_count` is one of these. The other is a much smaller number.
    let slices = walk.reader.words::<2>(start + 32)?.into_iter().max()?;
    let arena = start..start.checked_add(slices.checked_mul(SLICE)?)?;
    Some(arena).filter(|arena| arena.contains(&slice) && walk.is_mapped(arena))
}
