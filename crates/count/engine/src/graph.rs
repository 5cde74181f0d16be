//! The call graph that all the stacks of a process add to.
//!
//! A call must cost a few nanoseconds, so sites, edges and paths point straight at one another. They
//! last as long as the process, as the generated code that refers to them does.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::Cell;

use unspool_count_protocol::{Call, Counts, Function, FunctionId, Location, Role};

use crate::paths::{PathNode, Paths};
use crate::{Cost, Machine, Map, Shelf};

/// An instruction that transfers control. It remembers where it went last.
pub struct Site<C: Cost = u64> {
    location: Location,
    last: Cell<Option<(u64, &'static Edge<C>)>>,
}

/// The transfers from one instruction to one address.
pub struct Edge<C: Cost> {
    /// The instruction again. For an edge into a stub, it remembers where the stub led.
    pub site: Site<C>,
    pub callee: Function,
    pub to_entry: bool,
    /// Whether a call along it does no more than open a frame.
    pub is_usual: bool,
    /// Whether the callee is on the running stack.
    pub active: &'static Cell<bool>,
    pub count: Cell<u64>,
    pub inclusive: Cell<C>,
    is_in_use: Cell<bool>,
    /// The last path that it was taken from, and where it led.
    last_paths: Cell<Option<Step<C>>>,
}

type Step<C> = (&'static PathNode<C>, &'static PathNode<C>);

pub struct Graph<C: Cost> {
    pub paths: Paths<C>,
    sites: Map<Location, &'static Site<C>>,
    edges: Vec<&'static Edge<C>>,
    by_target: Map<(Location, u64), &'static Edge<C>>,
    /// For each function, an edge that is never reported. A root hangs on it.
    roots: Map<FunctionId, &'static Edge<C>>,
    /// The edges that may have been charged since the last [`Self::shelve`]. So a switch between
    /// threads costs only as much as the turn before it has touched.
    in_use: Vec<&'static Edge<C>>,
}

/// One thread's part of a graph's figures.
#[derive(Default)]
pub struct Shelves<C: Cost> {
    calls: Shelf<u64>,
    costs: Shelf<C>,
}

impl<C: Cost> Shelves<C> {
    pub fn restore(self) {
        self.calls.restore();
        self.costs.restore();
    }
}

impl<C: Cost> Site<C> {
    fn new(location: Location) -> Self {
        Self { location, last: Cell::new(None) }
    }

    /// The edge to `address`, if that is where it went last.
    #[inline(always)]
    pub(crate) fn known_edge(&self, address: u64) -> Option<&'static Edge<C>> {
        self.last.get().filter(|&(last, _)| last == address).map(|(_, edge)| edge)
    }
}

impl<C: Cost> Edge<C> {
    fn leak(
        from: Location,
        callee: Function,
        to_entry: bool,
        active: &'static Cell<bool>,
    ) -> &'static Self {
        let (site, (count, inclusive, is_in_use, last_paths)) =
            (Site::new(from), Default::default());
        let is_usual = !callee.toggles && !matches!(callee.role, Role::Scheduler | Role::Callback);
        let edge = Self {
            site,
            callee,
            to_entry,
            is_usual,
            active,
            count,
            inclusive,
            is_in_use,
            last_paths,
        };
        Box::leak(Box::new(edge))
    }

    /// Where it leads from `path`, if that is where it was last taken from.
    #[inline(always)]
    pub fn known_path(&self, path: &PathNode<C>) -> Option<&'static PathNode<C>> {
        self.last_paths.get().filter(|&(from, _)| core::ptr::eq(from, path)).map(|(_, to)| to)
    }

    #[inline(always)]
    pub fn enter(&self, counted: bool) {
        let active = self.active;
        self.count.update(|count| count + u64::from(counted));
        active.set(true);
    }
}

impl<C: Cost> Graph<C> {
    pub fn new(max_paths: u32) -> Self {
        let (sites, edges, by_target, roots, in_use) = Default::default();
        Self { paths: Paths::new(max_paths), sites, edges, by_target, roots, in_use }
    }

    pub fn site(&mut self, location: Location) -> &'static Site<C> {
        self.sites.entry(location).or_insert_with(|| Box::leak(Box::new(Site::new(location))))
    }

    /// The edge from `site` to `address`.
    #[inline(always)]
    pub fn edge(
        &mut self,
        machine: &mut impl Machine,
        site: &Site<C>,
        address: u64,
    ) -> &'static Edge<C> {
        site.known_edge(address).unwrap_or_else(|| self.find_edge(machine, site, address))
    }

    #[inline(never)]
    fn find_edge(
        &mut self,
        machine: &mut impl Machine,
        site: &Site<C>,
        address: u64,
    ) -> &'static Edge<C> {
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

    pub fn root(&mut self, function: Function) -> &'static Edge<C> {
        self.roots.entry(function.id).or_insert_with(|| {
            Edge::leak(Location::default(), function, true, Box::leak(Box::default()))
        })
    }

    /// Where `edge` leads from `path`.
    #[inline(always)]
    pub fn follow(
        &mut self,
        edge: &'static Edge<C>,
        path: &'static PathNode<C>,
    ) -> &'static PathNode<C> {
        edge.known_path(path).unwrap_or_else(|| self.find_path(edge, path))
    }

    #[inline(never)]
    fn find_path(
        &mut self,
        edge: &'static Edge<C>,
        path: &'static PathNode<C>,
    ) -> &'static PathNode<C> {
        let next =
            if edge.callee.is_stub() { path } else { self.paths.extend(path, edge.callee.id) };
        edge.last_paths.set(Some((path, next)));
        self.note_use(edge);
        self.paths.note_use(next);
        next
    }

    pub fn note_use(&mut self, edge: &'static Edge<C>) {
        if !edge.is_in_use.replace(true) {
            self.in_use.push(edge);
        }
    }

    /// Moves the figures to `shelves`. Each edge forgets its path, so that its next use is noted.
    pub fn shelve(&mut self, shelves: &mut Shelves<C>) {
        for edge in self.in_use.drain(..) {
            edge.is_in_use.set(false);
            edge.last_paths.set(None);
            shelves.calls.put(&edge.count);
            shelves.costs.put(&edge.inclusive);
        }
        self.paths.shelve(&mut shelves.costs);
    }

    pub fn forget_addresses(&mut self) {
        self.by_target.clear();
        let of_edges = self.edges.iter().map(|edge| &edge.site);
        self.sites.values().copied().chain(of_edges).for_each(|site| site.last.set(None));
    }

    /// Takes the figures. What ran in a stub is the own cost of the call that went through it.
    pub fn take(&mut self) -> Counts {
        let mut counts = Counts { paths: self.paths.take(), ..Counts::default() };
        let has_figures = |it: &&&Edge<C>| it.count.get() > 0 || !it.inclusive.get().is_zero();
        for edge in self.edges.iter().filter(has_figures) {
            let (site, callee) = (edge.site.location, edge.callee);
            let (count, inclusive) = (edge.count.take(), edge.inclusive.take().costs());
            if callee.is_stub() {
                counts.own.extend(inclusive.iter().map(|(event, count)| (site, event, count)));
            } else {
                counts.calls.push(Call { site, callee: callee.id, count, inclusive });
            }
        }
        counts
    }
}
