//! The tree of call paths. A call to a function that is already on the path goes back to it.
//!
//! That keeps the tree small, but it drops the calls in between. So the first place where a path has
//! lost some is marked: `m;a;b;a;c` becomes `m;RECURSION;a;c`.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::Cell;

use unspool_count_protocol::{FunctionId, Path};

use crate::Map;

pub struct PathNode {
    /// The instructions that ran in its last function.
    pub own: Cell<u64>,
    parent: Option<&'static PathNode>,
    function: FunctionId,
    index: u32,
}

impl PathNode {
    /// The part of the path that ends with `function`.
    fn find(&'static self, function: FunctionId) -> Option<&'static Self> {
        core::iter::successors(Some(self), |node| node.parent).find(|it| it.function == function)
    }
}

pub struct Paths {
    /// Parents first. The first two are the empty path and the root for paths past the limit.
    nodes: Vec<&'static PathNode>,
    next: Map<(u32, FunctionId), &'static PathNode>,
    limit: u32,
}

impl Paths {
    pub fn new(limit: u32) -> Self {
        let mut paths = Self { nodes: Vec::new(), next: Map::default(), limit };
        let empty = paths.add(None, FunctionId::OVERFLOW);
        paths.add(Some(empty), FunctionId::OVERFLOW);
        paths
    }

    /// The path of no functions, which is the parent of the roots.
    pub fn empty(&self) -> &'static PathNode {
        self.nodes[0]
    }

    /// Where a call of `function` leads from `path`.
    pub fn extend(&mut self, path: &'static PathNode, function: FunctionId) -> &'static PathNode {
        if self.limit == 0 {
            return path;
        }
        if let Some(next) = self.next.get(&(path.index, function)) {
            return next;
        }
        let overflow = self.nodes[1];
        let next = match path.find(function) {
            Some(same) if same.index == path.index => same,
            Some(ancestor) => match ancestor.parent {
                Some(caller) if caller.find(FunctionId::RECURSION).is_none() => {
                    let mark = self.extend(caller, FunctionId::RECURSION);
                    self.extend(mark, function)
                }
                _ => ancestor,
            },
            None if self.nodes.len() < self.limit as usize || path.index == overflow.index => {
                self.add(Some(path), function)
            }
            None => self.extend(overflow, function),
        };
        self.next.insert((path.index, function), next);
        next
    }

    fn add(
        &mut self,
        parent: Option<&'static PathNode>,
        function: FunctionId,
    ) -> &'static PathNode {
        let index = self.nodes.len() as u32;
        let node = &*Box::leak(Box::new(PathNode { own: Cell::new(0), parent, function, index }));
        self.nodes.push(node);
        node
    }

    /// Takes the costs: the paths that have any, and their ancestors.
    pub fn take(&mut self) -> Vec<Path> {
        let with_parents = || {
            self.nodes
                .iter()
                .filter_map(|it| Some((it, it.index as usize, it.parent?.index as usize)))
        };
        let mut needed = vec![false; self.nodes.len()];
        for (node, index, parent) in with_parents().rev() {
            needed[index] |= node.own.get() > 0;
            needed[parent] |= needed[index];
        }
        let mut renumbered = vec![None; self.nodes.len()];
        let mut paths = Vec::new();
        for (node, index, parent) in with_parents().filter(|&(_, index, _)| needed[index]) {
            renumbered[index] = Some(paths.len() as u32);
            let (parent, function) = (renumbered[parent], node.function);
            paths.push(Path { parent, function, own: node.own.take() });
        }
        paths
    }
}
