//! Blocks that nothing reaches, by a conservative mark from every root.

mod links;
mod mark;
mod roots;
mod stacks;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use unspool_target::Target;

use self::links::Links;
use self::mark::{Mark, Marker};
pub use self::roots::data;
use crate::glibc::Heap;
use crate::reader::Reader;
use crate::types::TypeId;
use crate::usage::{Block, Problem, ProblemKind};

/// Lost blocks of one type and size.
#[derive(Debug, Default)]
pub struct Leak {
    pub type_id: Option<TypeId>,
    pub size: u64,
    pub addresses: Vec<u64>,
    /// How many of them only other lost blocks point to. One block of a cycle counts as direct.
    pub indirect: u64,
    /// How many of the direct ones lead back to themselves.
    pub cycles: u64,
    /// How many are not lost if what look like malloc's stale links are the program's pointers.
    pub doubtful: u64,
}

impl Leak {
    pub fn bytes(&self) -> u64 {
        self.size * self.addresses.len() as u64
    }
}

/// The leaks among `blocks`, which are in order of address. The largest group comes first.
pub fn find(target: &Target, heap: &Heap, blocks: &[Block]) -> Vec<Leak> {
    let mut marker = Marker::new(target, blocks, Links::new(Reader::new(target), heap));
    let words = roots::registers(target)
        .chain(roots::in_kernel(target))
        .chain(heap.lost_tcaches.iter().copied());
    marker.mark_from(words, roots::memory(target, heap));
    let generous = marker.if_links_were_pointers();
    marker.mark_lost();
    group(blocks, &marker.marks, &generous)
}

/// A warning if pointers may lie in a part of the heap that the core lacks.
pub fn blind_spot(heap: &Heap) -> Option<Problem> {
    let hole = heap.first_hole()?;
    let message = format!(
        "the core lacks the heap from {:#x} to {:#x}; blocks that only such memory points to count \
         as leaked",
        hole.start, hole.end
    );
    Some(ProblemKind::Unreadable.at(hole.start, message))
}

fn group(blocks: &[Block], marks: &[Mark], generous: &[Mark]) -> Vec<Leak> {
    let mut groups: FxHashMap<_, Leak> = FxHashMap::default();
    let all = blocks.iter().zip(marks).zip(generous);
    for ((block, &mark), &generous) in all.filter(|((_, mark), _)| **mark != Mark::Reached) {
        let Block { address, size, type_id } = *block;
        let new = || Leak { type_id, size, ..Leak::default() };
        let leak = groups.entry((type_id, size)).or_insert_with(new);
        leak.addresses.push(address);
        leak.indirect += u64::from(mark == Mark::Indirect);
        leak.cycles += u64::from(mark == Mark::Cycle);
        leak.doubtful += u64::from(generous == Mark::Reached);
    }
    let mut leaks: Vec<_> = groups.into_values().collect();
    leaks.sort_by_key(|leak| (Reverse(leak.bytes()), leak.addresses[0]));
    leaks
}
