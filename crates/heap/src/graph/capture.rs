//! Reading every block and every root once.

use super::roots::{self, Holder};
use super::stacks::{self, ThreadStack};
use super::{Edge, Graph, Index};
use crate::allocators::{Heap, Leftovers};
use crate::census::Block;
use crate::python::Global;
use crate::ranges::{Span, touched};
use crate::reader::{ADDRESS_BITS, Reader};
use crate::types::{Fields, Type};
use crate::window::Window;
use crate::{Error, swift};

/// In a block above this size, pages that were never written are skipped.
const LARGE: u64 = 1 << 20;

/// All that the searches need of a process.
#[derive(Debug)]
pub struct Capture {
    /// A node for each block, and a last one for all the roots.
    pub graph: Graph,
    /// What holds each of the roots' first edges. The rest are words of memory.
    pub holders: Vec<Holder>,
    /// The address of the word that each of those is.
    pub root_places: Vec<u64>,
    /// The same for the edges of blocks, if it was asked for.
    pub places: Option<Vec<u64>>,
    pub stacks: Vec<ThreadStack>,
}

/// What a language's runtime knows of its blocks.
#[derive(Default)]
pub struct Hints {
    /// The words in blocks that count as roots, in order of address.
    pub globals: Vec<Global>,
    /// The parts of arrays that are in use, in order of address.
    pub used: Vec<Span>,
}

pub fn capture(
    reader: &Reader,
    heap: &Heap,
    types: &[Type],
    Hints { globals, used }: Hints,
    keeps_places: bool,
) -> Result<Capture, Error> {
    let (target, blocks) = (reader.target, &heap.found.blocks[..]);
    if blocks.len() > Edge::MOST_BLOCKS {
        return Err(Error::TooLarge);
    }
    let mut scanner = Scanner {
        reader,
        blocks,
        types,
        index: Index::new(blocks),
        leftovers: heap.usages.iter().filter_map(|usage| usage.leftovers.as_deref()).collect(),
        graph: Graph::with_capacity(blocks.len() + 1),
        places: keeps_places.then(Vec::new),
        recent: [(0, 0); 2],
        fields_end: u64::MAX,
        weak_at: 0,
    };
    let (mut window, mut skipped) = (Window::new(target), &globals[..]);
    let mut used = used.into_iter().peekable();
    for block in blocks {
        let (own, end) = (scanner.type_of(block), block.span().end);
        let items = std::iter::from_fn(|| used.next_if(|items| items.start < end)).last();
        scanner.weak_at = own.and_then(|own| own.weak).map_or(0, |offset| block.address + offset);
        scanner.fields_end = match own.map_or(Fields::Unknown, |own| own.fields) {
            Fields::Fixed(size) => block.address + size,
            Fields::Items { count_at, mask, fixed } => {
                block.address
                    + fixed
                    + 8 * (window.word(block.address + count_at).unwrap_or(0) & mask)
            }
            Fields::Unknown => {
                items.filter(|it| it.start >= block.address).map_or(end, |it| it.end)
            }
        };
        let links = own.map_or(0..0, Type::links);
        let mut scan = |part: Span| {
            window.scan(&part, |at, word| {
                while let [first, rest @ ..] = skipped
                    && first.slot <= at
                {
                    skipped = rest;
                    if first.slot == at {
                        return;
                    }
                }
                if !links.contains(&at.wrapping_sub(block.address)) {
                    scanner.see(at, word, Some(block));
                }
            });
        };
        match block.size() > LARGE {
            true => touched(target, &block.span()).for_each(scan),
            false => scan(block.span()),
        }
        scanner.graph.close_node();
    }

    let (places, mut holders) = (scanner.places.take(), Vec::new());
    let variables =
        globals.into_iter().filter_map(|it| Some((Holder::Script(it.name), reader.word(it.slot)?)));
    for (holder, word) in variables.chain(roots::outside_memory(target, heap)) {
        if let Some((edge, _)) = scanner.edge(word) {
            scanner.graph.edges.push(edge);
            holders.push(holder);
        }
    }
    let stacks = stacks::all(reader);
    (scanner.places, scanner.fields_end) = (Some(Vec::new()), u64::MAX);
    for part in roots::memory(target, heap, &stacks) {
        window.scan(&part, |at, word| scanner.see(at, word, None));
    }
    scanner.graph.close_node();
    // The roots get a few edges more when they are told apart.
    if scanner.graph.edges.len() > 3 << 30 {
        return Err(Error::TooLarge);
    }
    let root_places = scanner.places.unwrap_or_default();
    Ok(Capture { graph: scanner.graph, holders, root_places, places, stacks })
}

struct Scanner<'a> {
    reader: &'a Reader<'a>,
    blocks: &'a [Block],
    types: &'a [Type],
    index: Index<'a>,
    leftovers: Vec<&'a dyn Leftovers>,
    graph: Graph,
    places: Option<Vec<u64>>,
    /// The address and the value of the last two words that were edges.
    recent: [(u64, u64); 2],
    /// In the block that is being scanned: where its fields end, and where it has a weak reference.
    fields_end: u64,
    weak_at: u64,
}

impl<'a> Scanner<'a> {
    #[inline]
    fn see(&mut self, at: u64, word: u64, holder: Option<&Block>) {
        let Some((mut edge, to)) = self.edge(word) else { return };
        if word == to.address {
            if self.ends_array(at, word, edge) {
                edge.0 |= Edge::WEAK;
            }
        } else if let Some(holder) = holder
            && self.leftovers.iter().any(|it| it.is_stale(self.reader, at, holder, word, to))
        {
            edge.0 |= Edge::STALE;
        }
        if at >= self.fields_end || at == self.weak_at {
            edge.0 |= Edge::WEAK;
        }
        self.recent = [self.recent[1], (at, word)];
        self.graph.edges.push(edge);
        if let Some(places) = &mut self.places {
            places.push(at);
        }
    }

    #[inline]
    fn edge(&self, word: u64) -> Option<(Edge, &'a Block)> {
        let address = swift::side_table(word).unwrap_or(word) & ADDRESS_BITS;
        let place = self.index.find(address)?;
        let to = &self.blocks[place];
        // Python's collector links all containers through the words before them.
        if self.type_of(to).is_some_and(|own| own.links().contains(&(address - to.address))) {
            return None;
        }
        let flags = if address + 8 == to.span().end { Edge::TO_LAST_WORD } else { 0 };
        Some((Edge(place as u32 | flags), to))
    }

    #[inline]
    fn type_of(&self, block: &Block) -> Option<&'a Type> {
        self.types.get(block.type_id()?.0 as usize)
    }

    /// A C++ vector has the start of its buffer, the end of its elements and the end of the buffer.
    /// Where blocks have no headers between them, that last one is the start of a neighbour.
    #[inline]
    fn ends_array(&mut self, at: u64, word: u64, edge: Edge) -> bool {
        let [(start_at, start), (_, middle)] = self.recent;
        let before = || self.blocks.get(edge.node().wrapping_sub(1)).map(Block::span);
        let is_end = start_at + 16 == at
            && (start..=word).contains(&middle)
            && before() == Some(start..word);
        if let Some(last) = self.graph.edges.last_mut().filter(|_| is_end && middle == word) {
            last.0 |= Edge::WEAK;
        }
        is_end
    }
}
