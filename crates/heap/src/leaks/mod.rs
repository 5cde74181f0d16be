//! Blocks that nothing reaches, by a conservative mark from every root.

mod roots;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use unspool_target::Target;

use crate::glibc::Heap;
use crate::ranges::{Span, touched};
use crate::reader::ADDRESS_BITS;
use crate::swift;
use crate::types::TypeId;
use crate::usage::Block;
use crate::window::Window;

/// In a block above this size, pages that were never written are skipped.
const LARGE: u64 = 1 << 20;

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
}

impl Leak {
    pub fn bytes(&self) -> u64 {
        self.size * self.addresses.len() as u64
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Unseen,
    Reached,
    Direct,
    Cycle,
    Indirect,
}

struct Marker<'a> {
    target: &'a Target,
    window: Window<'a>,
    blocks: &'a [Block],
    bounds: Span,
    marks: Vec<Mark>,
    pending: Vec<usize>,
    /// The lost block whose descendants are being marked.
    leader: Option<usize>,
}

/// The leaks among `blocks`, which are in order of address. The largest group comes first.
pub fn find(target: &Target, heap: &Heap, blocks: &[Block]) -> Vec<Leak> {
    let (Some(first), Some(last)) = (blocks.first(), blocks.last()) else { return Vec::new() };
    let mut marker = Marker {
        target,
        window: Window::new(target),
        blocks,
        bounds: first.address..last.address + last.size,
        marks: vec![Mark::Unseen; blocks.len()],
        pending: Vec::new(),
        leader: None,
    };
    roots::registers(target).for_each(|word| marker.see(word));
    roots::memory(target, heap).into_iter().for_each(|span| marker.scan(span));
    marker.drain();
    for index in 0..blocks.len() {
        if marker.marks[index] == Mark::Unseen {
            (marker.marks[index], marker.leader) = (Mark::Direct, Some(index));
            marker.pending.push(index);
            marker.drain();
        }
    }
    group(blocks, &marker.marks)
}

impl Marker<'_> {
    fn drain(&mut self) {
        while let Some(index) = self.pending.pop() {
            let Block { address, size, .. } = self.blocks[index];
            let span = address..address + size;
            match size > LARGE {
                true => touched(self.target, &span).for_each(|part| self.scan(part)),
                false => self.scan(span),
            }
        }
    }

    fn scan(&mut self, span: Span) {
        let mut at = span.start.next_multiple_of(8);
        while at + 8 <= span.end {
            match self.window.word(at) {
                Some(word) => self.see(word),
                None => at |= 4095 - 7,
            }
            at += 8;
        }
    }

    /// Tags in a pointer's top byte are ignored, and any pointer into a block keeps it.
    #[inline]
    fn see(&mut self, word: u64) {
        let address = swift::side_table(word).unwrap_or(word) & ADDRESS_BITS;
        if !self.bounds.contains(&address) {
            return;
        }
        let index = self.blocks.partition_point(|block| block.address <= address) - 1;
        if address - self.blocks[index].address >= self.blocks[index].size {
            return;
        }
        self.marks[index] = match (self.marks[index], self.leader) {
            (Mark::Unseen, leader) => {
                self.pending.push(index);
                if leader.is_some() { Mark::Indirect } else { Mark::Reached }
            }
            (Mark::Direct | Mark::Cycle, Some(leader)) if leader == index => Mark::Cycle,
            (Mark::Direct | Mark::Cycle, _) => Mark::Indirect,
            (mark, _) => mark,
        };
    }
}

fn group(blocks: &[Block], marks: &[Mark]) -> Vec<Leak> {
    let mut groups: FxHashMap<_, Leak> = FxHashMap::default();
    for (block, &mark) in blocks.iter().zip(marks).filter(|(_, mark)| **mark != Mark::Reached) {
        let Block { address, size, type_id } = *block;
        let new = || Leak { type_id, size, ..Leak::default() };
        let leak = groups.entry((type_id, size)).or_insert_with(new);
        leak.addresses.push(address);
        leak.indirect += u64::from(mark == Mark::Indirect);
        leak.cycles += u64::from(mark == Mark::Cycle);
    }
    let mut leaks: Vec<_> = groups.into_values().collect();
    leaks.sort_by_key(|leak| (Reverse(leak.bytes()), leak.addresses[0]));
    leaks
}
