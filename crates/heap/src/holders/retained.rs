//! The dominator tree, folded into paths of roots and types.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use unspool_target::Target;

use super::dominators::{Tree, dominators};
use super::{Root, Rooted};
use crate::census::Block;
use crate::graph::Capture;
use crate::types::TypeId;
use crate::usage::Tally;

/// A step on the way to a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    /// By its place in [`Retained::roots`].
    Root(u32),
    /// Of the roots that share a block, one that has a shortest way to it.
    Nearest(u32),
    Type(TypeId),
}

/// The blocks that have one way from a root.
#[derive(Debug)]
pub struct Path {
    /// The place of the path that is one step shorter, which is an earlier one.
    pub parent: Option<u32>,
    pub label: Label,
    pub own: Tally,
}

/// A root, with what would be lost without it.
#[derive(Debug)]
pub struct Holding<'a> {
    pub root: &'a Root,
    /// For what is shared, the root that is nearest to it.
    pub nearest: Option<&'a Root>,
    pub retained: Tally,
    /// The types on the way to most of that.
    pub mostly: Vec<TypeId>,
}

#[derive(Debug)]
pub struct Retained {
    pub roots: Vec<Root>,
    /// No type occurs twice in a path: a block whose type is in its holder's path joins that step.
    pub paths: Vec<Path>,
    /// What would be lost without the blocks of each type, by [`TypeId`].
    pub by_type: Vec<Tally>,
}

impl Retained {
    pub fn find(target: &Target, capture: Capture, blocks: &[Block], types: usize) -> Self {
        let rooted = Rooted::new(target, capture);
        let ranks = rooted.ranks();
        let tree = dominators(&rooted.graph, ranks.clone());
        let is_sharing = |node: usize| (ranks.start..ranks.end - 1).contains(&node);
        let shared =
            tree.pairs().filter(|&(node, parent)| node < blocks.len() && is_sharing(parent));
        let nearest = rooted.nearest_roots(shared.map(|(node, _)| node));
        drop(rooted.graph);
        let root = |node: usize| (node - blocks.len()) as u32;
        let label = |node: usize, parent: usize| match node < blocks.len() {
            true => is_sharing(parent).then(|| Label::Nearest(root(nearest[node] as usize))),
            // All the ranks that share count as the first of them.
            false => Some(Label::Root(root(if is_sharing(node) { ranks.start } else { node }))),
        };
        let paths = fold(&tree, blocks, ranks.start, label, true);
        // If no step is taken back, each path has just the types that dominate its blocks.
        let label = |node: usize, _| (node >= blocks.len()).then_some(Label::Root(0));
        let all =
            if types == 0 { Vec::new() } else { fold(&tree, blocks, ranks.start, label, false) };
        let mut by_type = vec![Tally::default(); types];
        for (path, total) in all.iter().zip(totals(&all, |_| true)) {
            if let Label::Type(TypeId(id)) = path.label {
                by_type[id as usize] += total;
            }
        }
        Self { roots: rooted.roots, paths, by_type }
    }

    /// The labels of the path at `place`, from its root.
    pub fn labels(&self, place: usize) -> Vec<Label> {
        let places =
            std::iter::successors(Some(place), |&it| Some(self.paths[it].parent? as usize));
        let mut labels: Vec<_> = places.map(|place| self.paths[place].label).collect();
        labels.reverse();
        labels
    }

    /// The roots that retain anything, the largest first. A call does not count those that it made.
    pub fn holdings(&self) -> Vec<Holding<'_>> {
        let totals = totals(&self.paths, |path| matches!(path.label, Label::Type(_)));
        // For each path, the next step that has more than half of its bytes.
        let mut main_step = FxHashMap::default();
        for (place, path) in self.paths.iter().enumerate() {
            if let (Some(parent), Label::Type(id)) = (path.parent, path.label)
                && totals[place].bytes > totals[parent as usize].bytes / 2
            {
                main_step.insert(parent as usize, (place, id));
            }
        }
        let holding = |(place, path): (usize, &Path)| {
            let root = |label| match label {
                Label::Root(root) | Label::Nearest(root) => Some(&self.roots[root as usize]),
                Label::Type(_) => None,
            };
            let (root, nearest) = match path.label {
                Label::Nearest(_) => {
                    (root(self.paths[path.parent? as usize].label)?, root(path.label))
                }
                label => (root(label)?, None),
            };
            let steps =
                std::iter::successors(main_step.get(&place), |(next, _)| main_step.get(next));
            let (retained, mostly) = (totals[place], steps.map(|&(_, id)| id).collect());
            (retained.blocks > 0).then_some(Holding { root, nearest, retained, mostly })
        };
        let mut all: Vec<_> = self.paths.iter().enumerate().filter_map(holding).collect();
        all.sort_by_key(|holding| Reverse(holding.retained.bytes));
        all
    }
}

/// Each path's own blocks, and those of the longer paths whose further steps all `count`.
fn totals(paths: &[Path], counts: impl Fn(&Path) -> bool) -> Vec<Tally> {
    let mut totals: Vec<_> = paths.iter().map(|path| path.own).collect();
    for (place, path) in paths.iter().enumerate().rev().filter(|(_, path)| counts(path)) {
        if let Some(parent) = path.parent {
            let total = totals[place];
            totals[parent as usize] += total;
        }
    }
    totals
}

/// Gives each block of `tree` a path. A block without a type has its holder's. So has one whose type
/// is already in that path, unless it `goes_back` to that step. `label` is given each node and its
/// dominator, and can add a step before the node's type.
fn fold(
    tree: &Tree,
    blocks: &[Block],
    first_rank: usize,
    label: impl Fn(usize, usize) -> Option<Label>,
    goes_back: bool,
) -> Vec<Path> {
    let (mut paths, mut steps) = (Vec::<Path>::new(), FxHashMap::default());
    let mut places: Vec<u32> = Vec::with_capacity(tree.nodes.len());
    places.push(0);
    for ((node, parent), &number) in tree.pairs().zip(&tree.parents[1..]) {
        let block = blocks.get(node);
        // A rank is no step on the way to its own roots.
        let mut place = (block.is_some() || parent < first_rank).then(|| places[number as usize]);
        for label in
            label(node, parent).into_iter().chain(block.and_then(Block::type_id).map(Label::Type))
        {
            let new = || {
                let mut way = std::iter::successors(place, |&it| paths[it as usize].parent);
                let earlier = way.find(|&it| paths[it as usize].label == label);
                earlier
                    .and_then(|earlier| if goes_back { Some(earlier) } else { place })
                    .unwrap_or_else(|| {
                        paths.push(Path { parent: place, label, own: Tally::default() });
                        paths.len() as u32 - 1
                    })
            };
            place = Some(*steps.entry((place, label)).or_insert_with(new));
        }
        if let Some((block, place)) = block.zip(place) {
            paths[place as usize].own.count(block.size());
        }
        places.push(place.unwrap_or(0));
    }
    paths
}
