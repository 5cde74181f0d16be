//! Who holds the memory: the roots by name, and what each of them alone keeps alive.
//!
//! A conservative search cannot tell a live pointer from an old copy, and one old copy of a list's
//! node would make the whole list look shared. So roots have ranks, and a root counts only for the
//! blocks that no root of a higher rank reaches. Each rank is a node above its roots:
//!
//! ```text
//! scripts' globals  their locals    globals      threads                 other memory    nothing
//!        |               |          |     |         |                         |             |
//!    app.cache      rows in load  table  queue  thread 7 -> main -> serve    ...     the lost blocks
//! ```
//!
//! A rank's node dominates what several of its roots share. A call leads to the calls that it has
//! made, so what a function has passed down stays its own.

mod dominators;
mod names;
pub mod retained;
mod search;
mod variables;
pub mod why;

use std::ops::Range;

use serde::Serialize;
use unspool_target::Target;

use self::names::Namer;
use crate::graph::mark::{Mark, mark};
use crate::graph::{Capture, Edge, Graph};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A variable of a Python module.
    Python,
    /// A variable of a Python function that a thread is in.
    PythonLocal,
    Global,
    ThreadLocal,
    /// A function's frame, with the registers if it is the innermost.
    Stack,
    /// What a thread has that is in no frame and no variable.
    Thread,
    /// Memory that the program has mapped for itself, the kernel, or an allocator.
    Other,
    Shared,
    Leaked,
}

/// The ranks, from the highest. Lost blocks come last.
const RANKS: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Root {
    pub name: String,
    pub kind: Kind,
    pub thread: Option<u32>,
    /// The name of the program or library that it is in.
    pub file: Option<String>,
}

impl Root {
    fn plain(name: &str, kind: Kind) -> Self {
        Self { name: name.to_owned(), kind, thread: None, file: None }
    }

    fn rank(&self) -> usize {
        match self.kind {
            Kind::Python => 0,
            // The interpreter's own globals keep old pointers to objects, as in its free lists.
            Kind::PythonLocal => 1,
            Kind::Global | Kind::ThreadLocal => 2,
            Kind::Stack | Kind::Thread => 3,
            Kind::Other | Kind::Shared | Kind::Leaked => 4,
        }
    }
}

/// The graph, with a node for each root and each rank after those of the blocks.
struct Rooted {
    graph: Graph,
    blocks: usize,
    /// What each of those nodes is.
    roots: Vec<Root>,
    /// The address of the word that each edge of a block is, if that was captured.
    places: Option<Vec<u64>>,
}

impl Rooted {
    fn new(target: &Target, capture: Capture) -> Self {
        let Capture { mut graph, holders, root_places, places, stacks } = capture;
        let marks = mark(&mut graph).marks;
        let (mut edges, mut namer) = (graph.pop_node().into_iter(), Namer::new(target, &stacks));
        let blocks = graph.nodes();
        let mut own: Vec<Vec<Edge>> = Vec::new();
        let mut add = |root: usize, edge: Edge| {
            own.resize_with(own.len().max(root + 1), Vec::new);
            own[root].push(edge);
        };
        holders.into_iter().zip(&mut edges).for_each(|(it, edge)| add(namer.of_holder(it), edge));
        root_places.into_iter().zip(edges).for_each(|(at, edge)| add(namer.of_word(at), edge));

        let (named, mut ranks) = (namer.finish(), [const { Vec::new() }; RANKS]);
        for (index, (root, caller)) in named.iter().enumerate() {
            let edge = Edge((blocks + index) as u32);
            match caller {
                Some(caller) => add(*caller, edge),
                None => ranks[root.rank()].push(edge),
            }
        }
        let leaders =
            (0..).zip(marks).filter(|(_, mark)| matches!(mark, Mark::Direct | Mark::Cycle));
        ranks[RANKS - 1] = leaders.map(|(node, _)| Edge(node)).collect();
        own.resize_with(named.len(), Vec::new);
        for edges in own.into_iter().chain(ranks) {
            graph.edges.extend(edges);
            graph.close_node();
        }
        let mut roots: Vec<_> = named.into_iter().map(|(root, _)| root).collect();
        roots.resize(roots.len() + RANKS - 1, Root::plain("[shared]", Kind::Shared));
        roots.push(Root::plain("[leaked]", Kind::Leaked));
        Self { graph, blocks, roots, places }
    }

    /// The nodes of the ranks.
    fn ranks(&self) -> Range<usize> {
        self.graph.nodes() - RANKS..self.graph.nodes()
    }
}
