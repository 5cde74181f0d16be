//! The lists of freed blocks in each `ThreadCache`, and the batches on their way between threads.

use rustc_hash::FxHashSet;

use super::statics::Statics;
use crate::allocators::Walk;
use crate::reader::Reader;
use crate::usage::ProblemKind;

/// A cache starts with a `FreeList` for each class: the first link, a length, and at 24 the size.
const LIST_SIZE: u64 = 32;
/// Its links to the other caches come after those, somewhere below this offset.
const LINKS_END: u64 = 128 * LIST_SIZE + 128;
/// No list is longer: `kMaxDynamicFreeListLength`, and a batch.
const LONGEST: usize = 1 << 16;

/// The address of each cached block, in order. `pointers` are those in tcmalloc's data.
pub fn blocks(walk: &mut Walk, statics: &Statics, pointers: &[(u64, u64)]) -> Vec<u64> {
    let (reader, mut blocks) = (walk.reader, Vec::new());
    for cache in thread_caches(reader, statics, pointers) {
        walk.usage.memory.push(cache..cache + LINKS_END);
        for head in (1..statics.sizes.len() as u64).map(|class| cache + class * LIST_SIZE) {
            let (found, own) = (follow(walk, head, &mut blocks), reader.u32(head + 8));
            if let Some((found, own)) = found.zip(own).filter(|&(found, own)| found != own as usize)
            {
                let message = format!(
                    "a thread's cache counts {own} blocks in a list that has {found}, as after a \
                     write to a freed block"
                );
                walk.report(ProblemKind::CorruptList, head, message);
            }
        }
    }
    for head in statics.batches(reader) {
        follow(walk, head, &mut blocks);
    }
    blocks.sort_unstable();
    blocks
}

/// `thread_heaps_` is among the `pointers`, and each cache links to the next.
fn thread_caches(reader: &Reader, statics: &Statics, pointers: &[(u64, u64)]) -> Vec<u64> {
    let is_cache = |cache: u64| {
        let size = |class: usize| reader.u32(cache + class as u64 * LIST_SIZE + 24).map(u64::from);
        // A few may be corrupt.
        let others = (1..statics.sizes.len()).filter(|&it| size(it) != Some(statics.sizes[it]));
        others.take(8).count() < 8
    };
    let central = statics.central_span();
    let starts = pointers.iter().filter(|(slot, _)| !central.contains(slot));
    let mut pending: Vec<u64> = starts.map(|&(_, pointer)| pointer).collect();
    let (mut caches, mut seen) = (Vec::new(), FxHashSet::default());
    while let Some(cache) = pending.pop() {
        if is_cache(cache) && seen.insert(cache) {
            caches.push(cache);
            let rest = statics.sizes.len() as u64 * LIST_SIZE..LINKS_END;
            pending.extend(rest.step_by(8).filter_map(|offset| reader.pointer(cache + offset)));
        }
    }
    caches
}

/// Adds the blocks of the list whose first link is at `head`. Returns how many, if it is sound.
fn follow(walk: &mut Walk, head: u64, blocks: &mut Vec<u64>) -> Option<usize> {
    let (mut from, mut next, mut landmark) = (head, walk.reader.word(head)?, 0);
    for length in 0..LONGEST {
        if next == 0 {
            return Some(length);
        }
        if next == landmark {
            break;
        }
        let Some(link) = walk.window.word(next).filter(|_| next.is_multiple_of(8)) else {
            let message = format!(
                "a list of cached blocks is corrupt: {from:#x} links to {next:#x}; any later \
                 blocks in it count as in use"
            );
            walk.report(ProblemKind::CorruptList, from, message);
            return None;
        };
        blocks.push(next);
        // A loop comes back to the block at the last step that was a power of two.
        if (length + 1).is_power_of_two() {
            landmark = next;
        }
        (from, next) = (next, link);
    }
    let message =
        format!("a list of cached blocks loops at the block at {from:#x}, as after a double free");
    walk.report(ProblemKind::LoopingList, from, message);
    None
}
