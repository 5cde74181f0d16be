//! The dominator tree, by Lengauer and Tarjan's algorithm with simple path compression.
//!
//! A node dominates another if every path to that one leads through it. The algorithm works on the
//! numbers that a depth-first search gives to the nodes, and takes six words of 32 bits for each.

use std::cmp::Reverse;
use std::ops::Range;

use crate::graph::Graph;

/// Number zero stands for a node above the tops.
pub struct Tree {
    /// The node that has each number. A dominator has a lower number than what it dominates.
    pub nodes: Vec<u32>,
    /// The number of each number's immediate dominator.
    pub parents: Vec<u32>,
}

impl Tree {
    /// Each node with its immediate dominator, in order of number. That of a top is `usize::MAX`.
    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        let node = |number: u32| {
            if number == 0 { usize::MAX } else { self.nodes[number as usize] as usize }
        };
        self.nodes
            .iter()
            .zip(&self.parents)
            .skip(1)
            .map(move |(&own, &parent)| (own as usize, node(parent)))
    }
}

/// The tree of all that the `tops` reach. Each counts only for what no earlier one reaches.
pub fn dominators(graph: &Graph, tops: Range<usize>) -> Tree {
    let Search { nodes, parents, semis, mut others, .. } = Search::run(graph, tops);
    others.sort_unstable_by_key(|&(to, _)| Reverse(to));
    let count = nodes.len() as u32;
    let labels = (0..count).collect();
    let mut forest = Forest { ancestors: parents, semis, labels, path: Vec::new() };
    // Each number heads a ring of those whose semidominator it is, until it joins one itself.
    let mut rings: Vec<u32> = (0..count).collect();
    let (mut parents, mut others) = (vec![0; count as usize], others.into_iter().peekable());
    for own in (1..count).rev() {
        let mut member = rings[own as usize];
        while member != own {
            let least = forest.least(member, own);
            parents[member as usize] = if forest.semis[least as usize] < own { least } else { own };
            member = rings[member as usize];
        }
        let mut semi = forest.semis[own as usize];
        while let Some((_, from)) = others.next_if(|&(to, _)| to == own) {
            let least = forest.least(from, own);
            semi = semi.min(forest.semis[least as usize]);
        }
        forest.semis[own as usize] = semi;
        if semi == forest.ancestors[own as usize] {
            parents[own as usize] = semi;
        } else {
            rings[own as usize] = std::mem::replace(&mut rings[semi as usize], own);
        }
    }
    for own in 1..count as usize {
        if parents[own] != forest.semis[own] {
            parents[own] = parents[parents[own] as usize];
        }
    }
    Tree { nodes, parents }
}

/// What a depth-first search finds. All but `numbers` goes by number.
struct Search {
    numbers: Vec<u32>,
    nodes: Vec<u32>,
    parents: Vec<u32>,
    /// The lowest number that has an edge to it.
    semis: Vec<u32>,
    /// The edges that lead to a lower number: where to, and where from.
    others: Vec<(u32, u32)>,
}

impl Search {
    fn run(graph: &Graph, tops: Range<usize>) -> Self {
        let list = || {
            let mut list = Vec::with_capacity(graph.nodes() + 1);
            list.push(0);
            list
        };
        let (numbers, others) = (vec![0; graph.nodes()], Vec::new());
        let mut search = Self { numbers, nodes: list(), parents: list(), semis: list(), others };
        // The next edge of each node on the way from the top.
        let mut path = Vec::new();
        for top in tops {
            let floor = search.add(top, 0);
            let (mut own, mut edges) = (floor, graph.of(top));
            loop {
                let Some(place) = edges.next() else {
                    let Some(next) = path.pop() else { break };
                    own = search.parents[own as usize];
                    edges = next as usize..graph.of(search.nodes[own as usize] as usize).end;
                    continue;
                };
                let edge = graph.edges[place];
                match search.numbers[edge.node()] {
                    _ if !edge.holds() => {}
                    0 => {
                        path.push(edges.start as u32);
                        (own, edges) = (search.add(edge.node(), own), graph.of(edge.node()));
                    }
                    to if to > own => {
                        search.semis[to as usize] = search.semis[to as usize].min(own)
                    }
                    to if (floor..own).contains(&to) => search.others.push((to, own)),
                    _ => {}
                }
            }
        }
        search.numbers = Vec::new();
        search
    }

    #[inline]
    fn add(&mut self, node: usize, parent: u32) -> u32 {
        let number = self.nodes.len() as u32;
        self.numbers[node] = number;
        self.nodes.push(node as u32);
        self.parents.push(parent);
        self.semis.push(parent);
        number
    }
}

/// The part of the search's tree that has been dealt with: the numbers above some limit.
struct Forest {
    ancestors: Vec<u32>,
    semis: Vec<u32>,
    /// The number with the lowest semidominator on the way from each number to its ancestor.
    labels: Vec<u32>,
    path: Vec<u32>,
}

impl Forest {
    /// The number with the lowest semidominator among `start` and its ancestors above `limit`.
    fn least(&mut self, start: u32, limit: u32) -> u32 {
        let mut upper = start as usize;
        while self.ancestors[upper] > limit {
            self.path.push(upper as u32);
            upper = self.ancestors[upper] as usize;
        }
        while let Some(lower) = self.path.pop().map(|number| number as usize) {
            let semi = |number: usize| self.semis[self.labels[number] as usize];
            if semi(upper) < semi(lower) {
                self.labels[lower] = self.labels[upper];
            }
            (self.ancestors[lower], upper) = (self.ancestors[upper], lower);
        }
        self.labels[start as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Edge;

    /// The nodes that `top` reaches without passing any of `closed`.
    fn reached(edges: &[Vec<u32>], top: u32, closed: &[u32]) -> Vec<u32> {
        let (mut seen, mut pending) = (Vec::new(), vec![top]);
        while let Some(node) = pending.pop() {
            if !seen.contains(&node) && !closed.contains(&node) {
                seen.push(node);
                pending.extend(&edges[node as usize]);
            }
        }
        seen
    }

    #[test]
    fn a_node_dominates_what_is_lost_without_it() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..400 {
            let (count, most) = (random.u32(1..30), random.usize(2..5));
            let of_node = |_| (0..random.usize(..=most)).map(|_| random.u32(..count)).collect();
            let edges: Vec<Vec<u32>> = (0..count + 2).map(of_node).collect();
            let mut graph = Graph::with_capacity(0);
            for own in &edges {
                graph.edges.extend(own.iter().map(|&node| Edge(node)));
                graph.close_node();
            }
            let tree = dominators(&graph, count as usize..count as usize + 2);
            let dominated = |node: u32| {
                let chain = |own| {
                    std::iter::successors(Some(own), |&it: &usize| Some(tree.parents[it] as usize))
                };
                let is_below = |&own: &usize| {
                    chain(own).take_while(|&it| it != 0).any(|it| tree.nodes[it] == node)
                };
                let mut below: Vec<_> =
                    (1..tree.nodes.len()).filter(is_below).map(|it| tree.nodes[it]).collect();
                below.sort_unstable();
                below
            };
            let mut earlier = Vec::new();
            for top in [count, count + 1] {
                let all = reached(&edges, top, &earlier);
                for &node in &all {
                    let without = reached(&edges, top, &[&earlier[..], &[node]].concat());
                    let mut lost: Vec<_> =
                        all.iter().copied().filter(|it| !without.contains(it)).collect();
                    lost.sort_unstable();
                    assert_eq!(dominated(node), lost, "{node} in {edges:?}");
                }
                earlier = all;
            }
        }
    }
}
