//! What one allocator holds, in terms that fit them all.

use std::fmt::Debug;

use serde_json::{Map, Value};

use crate::census::Block;
use crate::ranges::Span;
use crate::reader::Reader;
use crate::report::table::Table;
use crate::usage::{Sizes, Tally};

#[derive(Debug, Default)]
pub struct Usage {
    pub name: &'static str,
    pub in_use: Tally,
    /// Freed blocks that wait in a cache, where they look used to the rest of the allocator.
    pub cached: Tally,
    /// Free blocks that lie among used ones, and so cannot go back to the kernel.
    pub free: Tally,
    /// The bytes that damage has kept from being walked.
    pub unwalked: u64,
    pub sizes: Sizes,

    /// The memory that it has taken from the kernel, for blocks and for its own records.
    pub memory: Vec<Span>,
    /// More of it: the mappings that each hold one block, if it counts those apart.
    pub mmapped: Vec<Span>,
    /// Its variables that point into the heap without holding anything.
    pub variables: Vec<Span>,
    /// Blocks that are its own, though nothing may point to them.
    pub own_blocks: Vec<u64>,
    /// The first part of its memory that a core is known to lack.
    pub hole: Option<Span>,
    /// Where it may have handed out an address inside a block, to align it, and kept no record.
    pub padded: Vec<Span>,
    pub leftovers: Option<Box<dyn Leftovers>>,

    /// Remarks on the rows for `in_use`, `cached` and `free`.
    pub notes: [String; 3],
    /// Further rows of its totals, further tables, and further fields of the summary's JSON.
    pub rows: Vec<Row>,
    pub tables: Vec<Table>,
    pub fields: Map<String, Value>,
}

impl Usage {
    /// All of its memory.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.memory.iter().chain(&self.mmapped).cloned()
    }
}

/// A named amount of memory.
#[derive(Debug)]
pub struct Row {
    pub name: &'static str,
    pub bytes: u64,
}

/// Tells what an allocator has left in a reused block from the program's own pointers.
pub trait Leftovers: Debug {
    /// Whether the word `at`, in `holder`, is left over. It is `word`, and points inside `to`.
    fn is_stale(&self, reader: &Reader, at: u64, holder: &Block, word: u64, to: &Block) -> bool;
}
