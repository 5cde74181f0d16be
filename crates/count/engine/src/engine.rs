//! The events of ordinary code: calls, returns, jumps and threads.

use alloc::collections::BTreeMap;
use core::mem::{replace, take};

use unspool_count_protocol::{Counts, Location, Role, Settings};

use crate::graph::{Edge, Graph, Shelves, Site};
use crate::stack::{Frame, Link, Stack};
use crate::{Cost, Machine, Map, Target};

/// The shadow stacks of one process, whose threads run one at a time.
pub struct Engine<C: Cost = u64> {
    /// The running stack. Each of the others waits in one of the maps below.
    pub(crate) stack: Stack<C>,
    pub(crate) graph: Graph<C>,
    thread: u32,
    threads: Map<u32, Stack<C>>,
    /// By the address of their `g`.
    pub(crate) goroutines: Map<u64, Stack<C>>,
    /// By the stack pointer of their top frame.
    pub(crate) fibers: BTreeMap<u64, Stack<C>>,
    pub(crate) unexplained_switches: u64,
    collect_at_start: bool,
    instrumenting: bool,
    has_paths: bool,
    /// If threads are kept apart, what each has counted in its earlier turns.
    shelves: Option<Map<u32, Shelves<C>>>,
}

impl<C: Cost> Engine<C> {
    /// A process in which nothing has run.
    pub fn new(settings: Settings) -> Self {
        Self {
            stack: Stack::new(settings.collect_at_start),
            graph: Graph::new(settings.max_paths),
            thread: 0,
            threads: Map::default(),
            goroutines: Map::default(),
            fibers: BTreeMap::new(),
            unexplained_switches: 0,
            collect_at_start: settings.collect_at_start,
            instrumenting: settings.instrument_at_start,
            has_paths: settings.max_paths > 0,
            shelves: settings.separate_threads.then(Map::default),
        }
    }

    /// The instruction at `location`, for the events that it causes.
    pub fn site(&mut self, location: Location) -> &'static Site<C> {
        self.graph.site(location)
    }

    /// Whether the instructions that run now count. Any event may change that.
    #[inline(always)]
    pub fn is_counting(&self) -> bool {
        self.stack.collecting & self.instrumenting
    }

    /// That much has happened since the last event.
    #[inline(always)]
    pub fn ran(&mut self, cost: C) {
        if self.is_counting() {
            self.stack.charge(cost, self.has_paths);
        }
    }

    /// The instruction at `site` calls `callee`, which is to return to `returns`.
    #[inline(always)]
    pub fn call(
        &mut self,
        machine: &mut impl Machine,
        site: &Site<C>,
        callee: u64,
        returns: Target,
    ) {
        let counting = self.is_counting();
        if !site
            .known_edge(callee)
            .is_some_and(|it| self.stack.push_usual(it, Link::Call, returns, counting))
        {
            self.call_unusual(machine, site, callee, returns);
        }
    }

    #[inline(never)]
    fn call_unusual(
        &mut self,
        machine: &mut impl Machine,
        site: &Site<C>,
        callee: u64,
        returns: Target,
    ) {
        let edge = self.graph.edge(machine, site, callee);
        if matches!(edge.callee.role, Role::Scheduler | Role::Callback) {
            self.enter_go_runtime(machine, edge.callee.role);
        }
        self.push(edge, Link::Call, returns);
    }

    /// The same, for a call whose target is computed.
    #[inline(always)]
    pub fn call_indirect(
        &mut self,
        machine: &mut impl Machine,
        site: &Site<C>,
        callee: u64,
        returns: Target,
    ) {
        if self.stack.role() == Role::Suspend {
            self.suspend_goroutine();
        }
        self.call(machine, site, callee, returns);
    }

    /// The instruction at `site` returns.
    #[inline(always)]
    pub fn ret(&mut self, machine: &mut impl Machine, site: &Site<C>, to: Target) {
        if self.stack.frames.last().is_some_and(|top| top.returns == to) {
            while self.stack.pop().is_some_and(|frame| frame.link == Link::Jump) {}
        } else {
            self.return_elsewhere(machine, site, to);
        }
    }

    /// The instruction at `site` leaves its function for a fixed address, or falls through to it.
    #[inline(always)]
    pub fn jump(&mut self, machine: &mut impl Machine, site: &Site<C>, to: u64) {
        let counting = self.is_counting();
        if let Some(&Frame { role: Role::Plain, returns, .. }) = self.stack.frames.last()
            && let Some(edge) = site.known_edge(to).filter(|edge| !edge.active.get())
            && self.stack.push_usual(edge, Link::Jump, returns, counting)
        {
            return;
        }
        self.jump_unusual(machine, site, to);
    }

    #[inline(never)]
    fn jump_unusual(&mut self, machine: &mut impl Machine, site: &Site<C>, to: u64) {
        if self.is_in_stub() {
            self.leave_stub(machine, to);
        } else {
            let edge = self.graph.edge(machine, site, to);
            self.tail_call(edge);
        }
    }

    /// The instruction at `site` leaves its function for a computed address. `loads_sp` tells
    /// whether the instructions just before it took the stack pointer from elsewhere.
    #[inline(always)]
    pub fn jump_indirect(
        &mut self,
        machine: &mut impl Machine,
        site: &Site<C>,
        to: Target,
        loads_sp: bool,
    ) {
        let counting = self.is_counting();
        if let Some(top) = self.stack.frames.last()
            && top.role == Role::Stub
            && let Some(edge) =
                top.edge.site.known_edge(to.pc).filter(|edge| !edge.callee.is_stub())
            && (top.link == Link::Call || !edge.active.get())
            && self.stack.replace_usual(edge, counting)
        {
            return;
        }
        self.jump_indirect_unusual(machine, site, to, loads_sp);
    }

    #[inline(never)]
    fn jump_indirect_unusual(
        &mut self,
        machine: &mut impl Machine,
        site: &Site<C>,
        to: Target,
        loads_sp: bool,
    ) {
        match self.stack.role() {
            _ if self.is_in_stub() => self.leave_stub(machine, to.pc),
            Role::Resume => self.resume_goroutine(machine, to),
            _ => self.jump_anywhere(machine, site, to, loads_sp),
        }
    }

    #[inline(always)]
    fn is_in_stub(&self) -> bool {
        matches!(self.stack.role(), Role::Stub | Role::BindingStub) && self.stack.frames.len() > 1
    }

    /// The stub gives way to its target, as if the call had gone straight there.
    #[inline(always)]
    fn leave_stub(&mut self, machine: &mut impl Machine, to: u64) {
        let Some(stub) = self.stack.pop() else { return };
        let edge = self.graph.edge(machine, &stub.edge.site, to);
        match stub.link {
            Link::Call => self.push(edge, Link::Call, stub.returns),
            _ => self.tail_call(edge),
        }
        // The loader's resolver gives way in its turn, once it has found the symbol.
        if let (Role::BindingStub, Some(resolver)) = (stub.role, self.stack.frames.last_mut()) {
            resolver.role = Role::Stub;
        }
    }

    /// A jump opens a frame, so that the jumping function keeps the inclusive cost. A jump back to
    /// one that is still open ends those above it, so that a loop of jumps takes no room.
    pub(crate) fn tail_call(&mut self, edge: &'static Edge<C>) {
        let Some(returns) = self.stack.frames.last().map(|top| top.returns) else { return };
        if edge.active.get() {
            let base = self.stack.base();
            let mut jumpers = self.stack.frames[base..].iter();
            if let Some(found) = jumpers.position(|frame| frame.function().id == edge.callee.id) {
                self.graph.note_use(edge);
                edge.count.update(|count| count + u64::from(self.is_counting() && edge.to_entry));
                return self.stack.truncate(base + found + 1);
            }
        }
        self.push(edge, Link::Jump, returns);
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, edge: &'static Edge<C>, link: Link, returns: Target) {
        let counting = self.is_counting();
        self.stack.push(&mut self.graph, edge, link, returns, counting);
    }

    /// The events that follow are those of `thread`.
    pub fn switch_thread(&mut self, thread: u32) {
        if thread != self.thread {
            let next = self.threads.remove(&thread).unwrap_or_else(|| self.new_stack());
            let previous = self.switch(next);
            if let Some(shelves) = &mut self.shelves {
                self.graph.shelve(shelves.entry(self.thread).or_default());
                self.stack.note_uses(&mut self.graph);
            }
            self.threads.insert(replace(&mut self.thread, thread), previous);
        }
    }

    /// The thread is about to run `at`. For a new thread or signal handler, that is its root.
    pub fn run(&mut self, machine: &mut impl Machine, at: Target) {
        if self.stack.frames.is_empty() {
            self.stack.push_root(&mut self.graph, machine.place(at.pc).function, at.sp);
        }
    }

    /// The thread ends.
    pub fn exit_thread(&mut self) {
        self.abandon_for(self.new_stack());
    }

    /// This is the child of a `fork`: it has one thread, and the parent keeps what was counted.
    pub fn forked(&mut self) {
        self.threads.clear();
        self.shelves.iter_mut().for_each(Map::clear);
        self.take_counts();
    }

    /// Code was unmapped, so other functions may come to lie at its addresses.
    pub fn unmapped(&mut self) {
        self.graph.forget_addresses();
    }

    /// Turns collection on or off for the running stack.
    pub fn toggle_collect(&mut self) {
        self.stack.collecting ^= true;
    }

    /// Whether the process counts at all.
    pub fn is_instrumenting(&self) -> bool {
        self.instrumenting
    }

    /// Turns all counting on or off. The stacks are followed either way.
    pub fn set_instrumenting(&mut self, on: bool) {
        self.instrumenting = on;
    }

    /// Takes the calls and paths that were counted since the last time, with open calls as far as
    /// they have come. Of the instructions, it has only those in stubs. If threads are kept apart,
    /// these are the running thread's.
    pub fn take_counts(&mut self) -> Counts {
        if let Some(own) = self.shelves.as_mut().and_then(|all| all.remove(&self.thread)) {
            own.restore();
        }
        self.each_stack(Stack::settle);
        Counts { unexplained_switches: take(&mut self.unexplained_switches), ..self.graph.take() }
    }

    /// What follows is another profile, in which the open calls count again.
    pub fn start_profile(&mut self) {
        self.each_stack(Stack::recount);
    }

    /// Visits the stacks whose counts are taken together.
    fn each_stack(&mut self, visit: fn(&mut Stack<C>)) {
        if self.shelves.is_some() {
            return visit(&mut self.stack);
        }
        let waiting = self.threads.values_mut().chain(self.goroutines.values_mut());
        for stack in waiting.chain(self.fibers.values_mut()).chain([&mut self.stack]) {
            visit(stack);
        }
    }

    pub(crate) fn new_stack(&self) -> Stack<C> {
        Stack::new(self.collect_at_start)
    }

    /// Runs `next`, and returns the stack that ran.
    pub(crate) fn switch(&mut self, next: Stack<C>) -> Stack<C> {
        // A goroutine or a fiber may go on in another thread, which must not get this one's costs.
        if self.shelves.is_some() {
            self.stack.settle();
            next.note_uses(&mut self.graph);
        }
        self.stack.set_active(false);
        next.set_active(true);
        replace(&mut self.stack, next)
    }

    /// Runs `next`, and ends the calls on the stack that ran.
    pub(crate) fn abandon_for(&mut self, next: Stack<C>) {
        self.switch(next).settle();
    }
}
