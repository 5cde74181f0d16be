//! A shortest path from a root to a block.

use unspool_target::Target;

use super::{Root, Rooted};
use crate::census::Block;
use crate::graph::Capture;

/// A pointer on the way.
#[derive(Debug)]
pub struct Step {
    /// The block that it points to.
    pub block: Block,
    /// Where it lies in the block before. The first one lies in the root.
    pub offset: Option<u64>,
}

#[derive(Debug)]
pub struct Why {
    pub root: Root,
    /// The last one leads to the block that was asked about.
    pub steps: Vec<Step>,
}

impl Why {
    /// The path to the block at `goal` in `blocks`, from a root of the highest rank that reaches it.
    pub fn find(target: &Target, capture: Capture, blocks: &[Block], goal: usize) -> Self {
        let rooted = Rooted::new(target, capture);
        let sources = rooted.sources(goal);
        let (mut steps, mut node) = (Vec::new(), goal);
        while let Some(&block) = blocks.get(node) {
            let source = sources[node] as usize;
            let leads_here = |&place: &usize| {
                rooted.graph.edges[place].holds() && rooted.graph.edges[place].node() == node
            };
            let offset = blocks.get(source).and_then(|holder| {
                Some(
                    rooted.places.as_ref()?[rooted.graph.of(source).find(leads_here)?]
                        - holder.address,
                )
            });
            steps.push(Step { block, offset });
            node = source;
        }
        steps.reverse();
        Self { root: rooted.roots[node - rooted.blocks].clone(), steps }
    }
}
