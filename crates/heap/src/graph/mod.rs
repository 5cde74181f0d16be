//! The graph of pointers. It is captured while the process is held still, and searched after that.
//!
//! The capture is conservative: any aligned word that points into a block is an edge, whatever its
//! top byte. Edges that may not be pointers of the program's are flagged, and [`mark`] decides them.

mod capture;
mod index;
pub mod mark;
pub mod padded;
pub mod roots;
pub mod stacks;

use std::ops::Range;

pub use self::capture::{Capture, Hints, capture};
pub use self::index::Index;

/// A pointer to a node, which is most often a block. Its flags lie above the node's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge(pub u32);

impl Edge {
    /// It points to a block's last word.
    const TO_LAST_WORD: u32 = 1 << 31;
    /// It looks like a link that an allocator has left in a reused block.
    const STALE: u32 = 1 << 30;
    /// It is a weak reference, lies beyond an object's fields, or marks the end of the block before.
    /// It counts only if nothing else leads to its block.
    const WEAK: u32 = 1 << 29;
    /// Half of the numbers are kept for roots.
    pub const MOST_BLOCKS: usize = 1 << 28;

    #[inline]
    pub fn node(self) -> usize {
        (self.0 % Self::WEAK) as usize
    }

    /// Whether it holds what it points to.
    #[inline]
    pub fn holds(self) -> bool {
        !self.has(Self::STALE | Self::WEAK)
    }

    #[inline]
    fn has(self, flags: u32) -> bool {
        self.0 & flags != 0
    }
}

/// The edges of each node lie side by side. The first nodes are the blocks, in order of address.
#[derive(Debug)]
pub struct Graph {
    /// Where the edges of each node start, and where those of the last one end.
    starts: Vec<u32>,
    pub edges: Vec<Edge>,
}

impl Graph {
    pub fn with_capacity(nodes: usize) -> Self {
        let mut starts = Vec::with_capacity(nodes + 1);
        starts.push(0);
        Self { starts, edges: Vec::new() }
    }

    pub fn nodes(&self) -> usize {
        self.starts.len() - 1
    }

    /// Where the edges of `node` are in [`Self::edges`].
    #[inline]
    pub fn of(&self, node: usize) -> Range<usize> {
        self.starts[node] as usize..self.starts[node + 1] as usize
    }

    /// Adds a node, whose edges are those that were added since the last one.
    #[inline]
    pub fn close_node(&mut self) {
        self.starts.push(self.edges.len() as u32);
    }

    /// Removes the last node, and returns its edges.
    pub fn pop_node(&mut self) -> Vec<Edge> {
        let edges = self.edges.split_off(self.of(self.nodes() - 1).start);
        self.starts.pop();
        edges
    }
}
