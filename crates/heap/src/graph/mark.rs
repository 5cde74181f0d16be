//! Marking the blocks that the roots reach, and sorting the rest into direct and indirect losses.

use super::{Edge, Graph};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Unseen,
    Reached,
    Direct,
    /// Direct, and it leads back to itself.
    Cycle,
    Indirect,
}

pub struct Marks {
    pub marks: Vec<Mark>,
    /// The marks as they would be if no link were stale. Empty if that changes nothing.
    pub generous: Vec<Mark>,
}

/// Marks the blocks of `graph`, whose last node is its roots. Clears the flags of each doubtful
/// edge that turns out to count.
pub fn mark(graph: &mut Graph) -> Marks {
    let roots = graph.nodes() - 1;
    let (pending, weak, stale) = (vec![(roots as u32, true)], Vec::new(), Vec::new());
    let marks = vec![Mark::Unseen; roots];
    let mut marker = Marker { graph, marks, pending, weak, stale, leader: None, is_trial: false };
    marker.drain();
    let generous = marker.if_links_were_pointers();
    for node in 0..roots {
        if marker.marks[node] == Mark::Unseen {
            (marker.marks[node], marker.leader) = (Mark::Direct, Some(node));
            marker.pending.push((node as u32, false));
            marker.drain();
        }
    }
    Marks { marks: marker.marks, generous }
}

struct Marker<'a> {
    graph: &'a mut Graph,
    marks: Vec<Mark>,
    /// The nodes whose edges are yet to be followed, and whether their links are to be trusted.
    pending: Vec<(u32, bool)>,
    /// The places of the weak edges that wait until all others have been followed.
    weak: Vec<u32>,
    /// The stale edges that were not followed.
    stale: Vec<Edge>,
    /// The lost block whose descendants are being marked.
    leader: Option<usize>,
    /// Whether every edge is followed, and the graph left as it is.
    is_trial: bool,
}

impl Marker<'_> {
    fn if_links_were_pointers(&mut self) -> Vec<Mark> {
        let mut stale = std::mem::take(&mut self.stale);
        stale.retain(|edge| self.marks[edge.node()] == Mark::Unseen);
        if stale.is_empty() {
            return Vec::new();
        }
        let marks = self.marks.clone();
        self.is_trial = true;
        stale.into_iter().for_each(|edge| self.follow(edge));
        self.drain();
        self.is_trial = false;
        std::mem::replace(&mut self.marks, marks)
    }

    fn drain(&mut self) {
        loop {
            while let Some((node, trusts_links)) = self.pending.pop() {
                self.graph.of(node as usize).for_each(|place| self.see(place, trusts_links));
            }
            let Some(place) = self.weak.pop() else { return };
            let edge = &mut self.graph.edges[place as usize];
            if self.marks[edge.node()] == Mark::Unseen {
                edge.0 &= !(Edge::WEAK | Edge::STALE);
                let edge = *edge;
                self.follow(edge);
            }
        }
    }

    #[inline]
    fn see(&mut self, place: usize, trusts_links: bool) {
        let edge = self.graph.edges[place];
        if edge.holds() || self.is_trial {
            self.follow(edge);
        } else if edge.has(Edge::WEAK) {
            self.weak.push(place as u32);
        } else if trusts_links {
            self.graph.edges[place].0 &= !Edge::STALE;
            self.follow(edge);
        } else {
            self.stale.push(edge);
        }
    }

    #[inline]
    fn follow(&mut self, edge: Edge) {
        let node = edge.node();
        match self.marks[node] {
            Mark::Reached | Mark::Indirect => return,
            // A block that is held by its last word is a node of a list whose own links look stale.
            Mark::Unseen => self.pending.push((node as u32, edge.has(Edge::TO_LAST_WORD))),
            Mark::Direct | Mark::Cycle => {}
        }
        self.marks[node] = match self.leader {
            None => Mark::Reached,
            Some(leader) if leader == node => Mark::Cycle,
            Some(_) => Mark::Indirect,
        };
    }
}
