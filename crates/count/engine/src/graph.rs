//! The call graph that all the stacks of a process add to.
//!
//! A call must cost a few nanoseconds, so sites, edges and paths point straight at one another. They
//! last as long as the process, as the generated code that refers to them does.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::Cell;

use unspool_count_protocol::{Call, Counts, Function, FunctionId, Location};

use crate::paths::{PathNode, Paths};
use crate::{Machine, Map};

/// An instruction that transfers control. It remembers where it went last.
pub struct Site {
    location: Location,
    last: Cell<Option<(u64, &'static Edge)>>,
}

/// The transfers from one instruction to one address.
pub struct Edge {
    /// The instruction again. For an edge into a stub, it remembers where the stub led.
    pub site: Site,
    pub callee: Function,
    pub to_entry: bool,
    /// Whether the callee is on the running stack.
    pub active: &'static Cell<bool>,
    pub count: Cell<u64>,
    pub inclusive: Cell<u64>,
    /// The last path that it was taken from, and where it led.
    last_paths: Cell<Option<(&'static PathNode, &'static PathNode)>>,
}

pub struct Graph {
    pub paths: Paths,
    sites: Map<Location, &'static Site>,
    edges: Vec<&'static Edge>,
    by_target: Map<(Location, u64), &'static Edge>,
    /// For each function, an edge that is never reported. A root hangs on it.
    roots: Map<FunctionId, &'static Edge>,
}

impl Site {
    fn new(location: Location) -> Self {
        Self { location, last: Cell::new(None) }
    }
}

impl Edge {
    fn leak(
        from: Location,
        callee: Function,
        to_entry: bool,
        active: &'static Cell<bool>,
    ) -> &'static Self {
        let (site, (count, inclusive, last_paths)) = (Site::new(from), Default::default());
        Box::leak(Box::new(Self { site, callee, to_entry, active, count, inclusive, last_paths }))
    }
}

impl Graph {
    pub fn new(max_paths: u32) -> Self {
        let (sites, edges, by_target, roots) = Default::default();
        Self { paths: Paths::new(max_paths), sites, edges, by_target, roots }
    }

    pub fn site(&mut self, location: Location) -> &'static Site {
        self.sites.entry(location).or_insert_with(|| Box::leak(Box::new(Site::new(location))))
    }

    /// The edge from `site` to `address`.
    #[inline(always)]
    pub fn edge(&mut self, machine: &mut impl Machine, site: &Site, address: u64) -> &'static Edge {
        match site.last.get() {
            Some((last, edge)) if last == address => edge,
            _ => self.find_edge(machine, site, address),
        }
    }

    #[inline(never)]
    fn find_edge(
        &mut self,
        machine: &mut impl Machine,
        site: &Site,
        address: u64,
    ) -> &'static Edge {
        let known = self.by_target.get(&(site.location, address)).copied();
        let edge = known.unwrap_or_else(|| {
            let place = machine.place(address);
            let active = self.root(place.function).active;
            let edge = Edge::leak(site.location, place.function, place.is_entry, active);
            self.edges.push(edge);
            self.by_target.insert((site.location, address), edge);
            edge
        });
        site.last.set(Some((address, edge)));
        edge
    }

    pub fn root(&mut self, function: Function) -> &'static Edge {
        self.roots.entry(function.id).or_insert_with(|| {
            Edge::leak(Location::default(), function, true, Box::leak(Box::default()))
        })
    }

    /// Where `edge` leads from `path`.
    #[inline(always)]
    pub fn follow(&mut self, edge: &Edge, path: &'static PathNode) -> &'static PathNode {
        match edge.last_paths.get() {
            Some((from, to)) if core::ptr::eq(from, path) => to,
            _ => self.find_path(edge, path),
        }
    }

    #[inline(never)]
    fn find_path(&mut self, edge: &Edge, path: &'static PathNode) -> &'static PathNode {
        let next =
            if edge.callee.is_stub() { path } else { self.paths.extend(path, edge.callee.id) };
        edge.last_paths.set(Some((path, next)));
        next
    }

    pub fn forget_addresses(&mut self) {
        self.by_target.clear();
        let of_edges = self.edges.iter().map(|edge| &edge.site);
        self.sites.values().copied().chain(of_edges).for_each(|site| site.last.set(None));
    }

    /// Takes the figures. What ran in a stub is the own cost of the call that went through it.
    pub fn take(&mut self) -> Counts {
        let mut counts = Counts { paths: self.paths.take(), ..Counts::default() };
        for edge in self.edges.iter().filter(|it| it.count.get() > 0 || it.inclusive.get() > 0) {
            let (site, callee) = (edge.site.location, edge.callee);
            let (count, inclusive) = (edge.count.take(), edge.inclusive.take());
            if callee.is_stub() {
                counts.instructions.push((site, inclusive));
            } else {
                counts.calls.push(Call { site, callee: callee.id, count, inclusive });
            }
        }
        counts
    }
}
