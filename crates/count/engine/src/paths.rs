//! The tree of call paths. A call to a function that is already on the path goes back to it.
//!
//! That keeps the tree small, but it drops the calls in between. So the first place where a path has
//! lost some is marked: `m;a;b;a;c` becomes `m;RECURSION;a;c`.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::Cell;

use unspool_count_protocol::{FunctionId, Path};

use crate::{Cost, Map, Shelf};

pub struct PathNode<C: Cost> {
    /// What was counted in its last function.
    pub own: Cell<C>,
    is_in_use: Cell<bool>,
    parent: Option<&'static PathNode<C>>,
    function: FunctionId,
    index: u32,
}

impl<C: Cost> PathNode<C> {
    /// The part of the path that ends with `function`.
    fn find(&'static self, function: FunctionId) -> Option<&'static Self> {
        core::iter::successors(Some(self), |node| node.parent).find(|it| it.function == function)
    }
}

pub struct Paths<C: Cost> {
    /// Parents first. The first two are the empty path and the root for paths past the limit.
    nodes: Vec<&'static PathNode<C>>,
    next: Map<(u32, FunctionId), &'static PathNode<C>>,
    /// Those that may have been charged since the last [`Self::shelve`].
    in_use: Vec<&'static PathNode<C>>,
    limit: u32,
}

impl<C: Cost> Paths<C> {
    pub fn new(limit: u32) -> Self {
        let mut paths = Self { nodes: Vec::new(), next: Map::default(), in_use: Vec::new(), limit };
        let empty = paths.add(None, FunctionId::OVERFLOW);
        paths.add(Some(empty), FunctionId::OVERFLOW);
        paths
    }

    /// The path of no functions, which is the parent of the roots.
    pub fn empty(&self) -> &'static PathNode<C> {
        self.nodes[0]
    }

    /// Where a call of `function` leads from `path`.
    pub fn extend(
        &mut self,
        path: &'static PathNode<C>,
        function: FunctionId,
    ) -> &'static PathNode<C> {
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
        parent: Option<&'static PathNode<C>>,
        function: FunctionId,
    ) -> &'static PathNode<C> {
        let index = self.nodes.len() as u32;
        let (own, is_in_use) = Default::default();
        let node = &*Box::leak(Box::new(PathNode { own, is_in_use, parent, function, index }));
        self.nodes.push(node);
        node
    }

    pub fn note_use(&mut self, node: &'static PathNode<C>) {
        if !node.is_in_use.replace(true) {
            self.in_use.push(node);
        }
    }

    pub fn shelve(&mut self, shelf: &mut Shelf<C>) {
        for node in self.in_use.drain(..) {
            node.is_in_use.set(false);
            shelf.put(&node.own);
        }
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
            needed[index] |= !node.own.get().is_zero();
            needed[parent] |= needed[index];
        }
        let mut renumbered = vec![None; self.nodes.len()];
        let mut paths = Vec::new();
        for (node, index, parent) in with_parents().filter(|&(_, index, _)| needed[index]) {
            renumbered[index] = Some(paths.len() as u32);
            let (parent, function) = (renumbered[parent], node.function);
            paths.push(Path { parent, function, own: node.own.take().costs() });
        }
        paths
    }
}
