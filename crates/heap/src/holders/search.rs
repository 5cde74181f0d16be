//! Breadth-first searches from the roots, rank by rank.

use std::collections::VecDeque;

use super::Rooted;

const UNSEEN: u32 = u32::MAX;
const WANTED: u32 = u32::MAX - 1;

impl Rooted {
    /// For the block `goal` and each node on a shortest way to it, the node before.
    pub(super) fn sources(&self, goal: usize) -> Vec<u32> {
        self.search([goal].into_iter(), |source, _| source)
    }

    /// For each of the blocks `goals`, the node of a root from which the way to it is shortest.
    pub(super) fn nearest_roots(&self, goals: impl Iterator<Item = usize>) -> Vec<u32> {
        self.search(goals, |source, own| if (source as usize) < self.blocks { own } else { source })
    }

    /// Gives a value to each node that it passes, until it has found all `goals`. `pass_on` makes
    /// that value from the node before, and from that node's value.
    fn search(
        &self,
        goals: impl Iterator<Item = usize>,
        pass_on: impl Fn(u32, u32) -> u32,
    ) -> Vec<u32> {
        let (mut values, mut pending) = (vec![UNSEEN; self.graph.nodes()], VecDeque::new());
        let mut left = 0_usize;
        goals.for_each(|goal| (values[goal], left) = (WANTED, left + 1));
        for rank in self.ranks() {
            pending.push_back(rank as u32);
            while let Some(source) = pending.pop_front().filter(|_| left > 0) {
                let value = pass_on(source, values[source as usize]);
                for edge in &self.graph.edges[self.graph.of(source as usize)] {
                    if edge.holds() && values[edge.node()] >= WANTED {
                        left -= usize::from(
                            std::mem::replace(&mut values[edge.node()], value) == WANTED,
                        );
                        // The way to a root has no length.
                        match edge.node() < self.blocks {
                            true => pending.push_back(edge.node() as u32),
                            false => pending.push_front(edge.node() as u32),
                        }
                    }
                }
            }
        }
        values
    }
}
