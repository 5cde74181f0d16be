//! Transfers that are neither calls nor their returns: `longjmp`, exceptions and fiber switches.
//!
//! No function is known by name. The target's function and stack pointer tell which open call
//! control has come back to, on this stack or on another.

use unspool_count_protocol::FunctionId;

use crate::stack::{Link, Stack};
use crate::{Cost, Engine, Machine, Site, Target};

/// How far below its caller's the stack pointer of a running function is assumed to be, at most.
const FRAME_SIZE: u64 = 8 << 10;

/// How many waiting fibers are tried, nearest first. Some are left from fibers that ended.
const FIBER_CANDIDATES: usize = 8;

impl<C: Cost> Stack<C> {
    /// The depth at which this stack runs `function` at `to`.
    pub(crate) fn depth_of(&self, function: FunctionId, to: Target) -> Option<usize> {
        let mut lowest = self.frames.last()?.returns.sp.saturating_sub(FRAME_SIZE);
        for (index, frame) in self.frames.iter().enumerate().rev() {
            if frame.link == Link::Call && frame.returns == to {
                return Some(index);
            }
            if frame.function().id == function && (lowest..frame.returns.sp).contains(&to.sp) {
                return Some(index + 1);
            }
            if frame.link == Link::Call {
                lowest = frame.returns.sp;
            }
        }
        None
    }

    fn top_holds(&self, sp: u64) -> bool {
        let distance = self.frames.last().and_then(|top| top.returns.sp.checked_sub(sp));
        self.goroutine.is_some() || distance.is_some_and(|distance| distance <= FRAME_SIZE)
    }
}

impl<C: Cost> Engine<C> {
    pub(crate) fn jump_anywhere(
        &mut self,
        machine: &mut impl Machine,
        site: &Site<C>,
        to: Target,
        loads_sp: bool,
    ) {
        let edge = self.graph.edge(machine, site, to.pc);
        if !edge.to_entry && self.land(edge.callee.id, to) {
            return;
        }
        if !loads_sp || self.stack.top_holds(to.sp) {
            self.tail_call(edge);
        } else if !self.leave_call_at(machine, to) {
            self.start_fiber(machine, to);
        }
    }

    #[cold]
    pub(crate) fn return_elsewhere(
        &mut self,
        machine: &mut impl Machine,
        site: &Site<C>,
        to: Target,
    ) {
        if self.end_preemption() {
            return;
        }
        self.stack.follow_move(machine);
        let place = machine.place(to.pc);
        if self.land(place.function.id, to) || self.leave_call_at(machine, to) {
            return;
        }
        let base = self.stack.base();
        let Some(frame) = self.stack.frames.get(base) else { return };
        if frame.link == Link::Root {
            // A root returns to a trampoline that was placed under it.
            self.stack.truncate(0);
            self.run(machine, to);
        } else if frame.returns.pc == to.pc {
            // The stack was moved.
            self.stack.truncate(base);
        } else if self.stack.top_holds(to.sp) {
            self.jump(machine, site, to.pc);
        } else {
            self.start_fiber(machine, to);
        }
    }

    /// Goes back to the open call that runs `function` at `to`, if there is one.
    pub(crate) fn land(&mut self, function: FunctionId, to: Target) -> bool {
        // The running stack, and then those that its signal handlers interrupt.
        let (mut stack, mut handlers) = (&self.stack, 0);
        let depth = loop {
            match (stack.depth_of(function, to), &stack.interrupted) {
                (Some(depth), _) => break depth,
                (None, Some(below)) => (stack, handlers) = (&below.stack, handlers + 1),
                (None, None) => return self.resume_fiber(function, to),
            }
        };
        for _ in 0..handlers {
            self.end_interruption();
        }
        self.stack.truncate(depth);
        true
    }

    /// If the stack pointer is that of an open call's return, ends the call, and takes the transfer
    /// for a jump by its caller. Retpolines do that, as do exceptions whose handlers were split off.
    fn leave_call_at(&mut self, machine: &mut impl Machine, to: Target) -> bool {
        let frames = &self.stack.frames;
        let found = frames.iter().rposition(|f| f.link == Link::Call && f.returns.sp == to.sp);
        let Some(index) = found else { return false };
        let site = &frames[index].edge.site;
        self.stack.truncate(index);
        self.jump(machine, site, to.pc);
        true
    }

    fn resume_fiber(&mut self, function: FunctionId, to: Target) -> bool {
        let nearest = self.fibers.range(..=to.sp.saturating_add(FRAME_SIZE)).rev();
        let found = nearest
            .take(FIBER_CANDIDATES)
            .find_map(|(&key, fiber)| Some((key, fiber.depth_of(function, to)?)));
        let Some((key, depth)) = found else { return false };
        let fiber = self.fibers.remove(&key).unwrap_or_default();
        self.switch_fiber(fiber);
        self.stack.truncate(depth);
        true
    }

    pub(crate) fn start_fiber(&mut self, machine: &mut impl Machine, at: Target) {
        self.switch_fiber(Stack::default());
        self.run(machine, at);
    }

    /// Fibers are a thread's own affair, so its collection carries over from one to the next.
    fn switch_fiber(&mut self, mut next: Stack<C>) {
        next.collecting = self.stack.collecting;
        let waiting = self.switch(next);
        let key = waiting.frames.last().map_or(0, |top| top.returns.sp);
        if let Some(mut ended) = self.fibers.insert(key, waiting) {
            ended.settle();
        }
    }
}
