//! The radix tree, `rtree_t`, and the memory that it lies in.
//!
//! Its root is a variable, and its other nodes are in base blocks. An entry of a leaf points to an
//! extent's record, and the extent's address says which entry that must be. So a leaf is recognized
//! by its own contents, and the root need not be.

use super::extent::Extent;
use crate::allocators::Walk;
use crate::allocators::carrier::Carrier;
use crate::ranges::{Ranges, Span, touched};
use crate::usage::ProblemKind;

/// Base blocks are aligned to this, and their sizes are multiples of it.
const HUGE_PAGE: u64 = 2 << 20;
/// How many of a node's entries are tried before it is taken to be something else.
const TRIED: usize = 16;
/// The size class in the entry of a page without blocks: `SC_NSIZES`, for each quantum.
const NO_BLOCK: [u64; 2] = [232, 235];

/// The shape of the tree, which follows from two sizes that are fixed when jemalloc is built.
#[derive(Clone, Copy)]
struct Shape {
    page_bits: u32,
    /// With 57, the tree has a level between the root and the leaves.
    address_bits: u32,
}

impl Shape {
    fn all() -> impl Iterator<Item = Self> {
        let with = |address_bits| (12..=16).map(move |page_bits| Self { page_bits, address_bits });
        [48, 57].into_iter().flat_map(with)
    }

    fn is_deep(self) -> bool {
        self.address_bits > 48
    }

    fn leaf_entries(self) -> u64 {
        1 << (self.address_bits - self.page_bits).div_ceil(if self.is_deep() { 3 } else { 2 })
    }

    /// An entry has a second word unless its flags fit above the address.
    fn entry_size(self) -> u64 {
        if self.is_deep() { 16 } else { 8 }
    }

    fn leaf(self, address: u64) -> Span {
        address..address + self.leaf_entries() * self.entry_size()
    }

    /// The record that an entry points to.
    fn record(self, entry: u64) -> u64 {
        entry & ((1 << self.address_bits.min(56)) - 1) & !63
    }

    /// How many entries lie between that of the first page of `extent` and the one `at`.
    fn distance(self, leaf: u64, at: u64, extent: &Extent) -> u64 {
        let index = (at - leaf) / self.entry_size();
        index.wrapping_sub(extent.address >> self.page_bits) % self.leaf_entries()
    }
}

/// The blocks in which jemalloc keeps its own records. Each starts with its size, a link and an
/// extent's record, which describes the part that is still unused.
pub fn base_blocks(walk: &Walk) -> Ranges {
    let block = |start: u64| {
        let [size, _, _, unused, left] = walk.reader.sparse_words(start)?;
        let end = start.checked_add(size).filter(|_| size.is_multiple_of(HUGE_PAGE))?;
        ((start + 1..=end).contains(&unused) && end - unused == left).then_some(start..end)
    };
    // Another copy of jemalloc may have taken them, since nothing says whose they are.
    let taken = walk.taken.spans().flat_map(|span| {
        (span.start.next_multiple_of(HUGE_PAGE)..span.end).step_by(HUGE_PAGE as usize)
    });
    walk.aligned(HUGE_PAGE).chain(taken).filter_map(block).filter(|it| walk.is_mapped(it)).collect()
}

/// jemalloc's page size, and all its extents in order of address.
pub fn extents(walk: &mut Walk, carrier: &Carrier, records: &Ranges) -> Option<(u64, Vec<Extent>)> {
    let pointers = carrier.pointers(walk).into_iter().map(|(_, pointer)| pointer);
    let mut nodes: Vec<u64> = pointers.filter(|&at| records.around(at).is_some()).collect();
    nodes.sort_unstable();
    nodes.dedup();
    let (shape, leaves) = Shape::all().find_map(|shape| {
        let leaves = leaves(walk, shape, &nodes, records);
        (!leaves.is_empty()).then_some((shape, leaves))
    })?;
    let mut extents = Vec::new();
    for leaf in leaves {
        read_leaf(walk, shape, leaf, &mut extents);
    }
    extents.sort_by_key(|extent| extent.address);
    extents.dedup_by_key(|extent| extent.address);
    Some((1 << shape.page_bits, extents))
}

/// Those of `nodes`, or of their children, that are leaves of this shape.
fn leaves(walk: &mut Walk, shape: Shape, nodes: &[u64], records: &Ranges) -> Vec<u64> {
    let mut candidates = if shape.is_deep() { Vec::new() } else { nodes.to_vec() };
    for &node in nodes.iter().filter(|_| shape.is_deep()) {
        let bits = shape.address_bits - shape.page_bits;
        let all = node..node + (8 << (bits / 3 + bits % 3 / 2));
        let children = entries(walk, &all, usize::MAX).into_iter().map(|(_, child)| child);
        // A node holds nothing but such pointers.
        candidates.extend(children.take_while(|&child| records.around(child).is_some()));
    }
    candidates.sort_unstable();
    candidates.dedup();
    candidates.retain(|&leaf| {
        entries(walk, &shape.leaf(leaf), TRIED).into_iter().any(|(at, entry)| {
            let record = Some(shape.record(entry)).filter(|&at| records.around(at).is_some());
            let extent = record.and_then(|record| Extent::read(walk, record, shape.page_bits));
            extent.is_some_and(|extent| {
                let last = ((extent.size >> shape.page_bits) - 1) % shape.leaf_entries();
                [0, last].contains(&shape.distance(leaf, at, &extent))
            })
        })
    });
    candidates
}

fn read_leaf(walk: &mut Walk, shape: Shape, leaf: u64, extents: &mut Vec<Extent>) {
    let mut previous = 0;
    for (at, entry) in entries(walk, &shape.leaf(leaf), usize::MAX) {
        let record = shape.record(entry);
        let is_flags = !(at - leaf).is_multiple_of(shape.entry_size());
        if is_flags || record == 0 || std::mem::replace(&mut previous, record) == record {
            continue;
        }
        match Extent::read(walk, record, shape.page_bits) {
            Some(extent) if shape.distance(leaf, at, &extent) < extent.size >> shape.page_bits => {
                extents.push(extent);
            }
            // Guard pages leave such entries behind, and no block is lost with them.
            _ if !shape.is_deep() && NO_BLOCK.contains(&(entry >> 48)) => {}
            _ => {
                let message = format!(
                    "its map of pages leads to {record:#x}, which is not the record of that page; \
                     the blocks there are left out"
                );
                walk.report(ProblemKind::CorruptArena, record, message);
            }
        }
    }
}

/// The address and the value of the words in `span` that are not zero: at least the first `wanted`.
fn entries(walk: &mut Walk, span: &Span, wanted: usize) -> Vec<(u64, u64)> {
    let mut found = Vec::new();
    for part in touched(walk.target, span) {
        for start in part.clone().step_by(4096) {
            walk.window.scan(&(start..part.end.min(start + 4096)), |at, word| {
                found.extend((word != 0).then_some((at, word)));
            });
            if found.len() >= wanted {
                return found;
            }
        }
    }
    found
}
