//! Goroutines.
//!
//! A shadow stack changes hands in only two places: when a goroutine is given to the scheduler, and
//! when `gogo` runs one. `systemstack`, `asmcgocall` and callbacks from C change the real stack and
//! come back, so their frames simply pile up on the goroutine's.

use core::mem::replace;
use core::ops::Range;

use unspool_count_protocol::Role;

use crate::stack::Stack;
use crate::{Cost, Engine, Machine, Target};

#[derive(Clone)]
pub struct Goroutine {
    /// The address of its `g`.
    g: u64,
    /// Where its stack lay when the frames were last brought up to date.
    addresses: Range<u64>,
}

impl Goroutine {
    fn running(machine: &impl Machine) -> Option<Self> {
        let g = machine.goroutine();
        Some(Self { g, addresses: machine.goroutine_stack(g)? })
    }
}

impl<C: Cost> Stack<C> {
    /// If the runtime has copied the goroutine's stack, moves the frames that lie on it along.
    pub(crate) fn follow_move(&mut self, machine: &impl Machine) {
        let Some(goroutine) = &mut self.goroutine else { return };
        let Some(new) = machine.goroutine_stack(goroutine.g) else { return };
        let old = replace(&mut goroutine.addresses, new.clone());
        if new.end != old.end {
            for sp in self.frames.iter_mut().map(|frame| &mut frame.returns.sp) {
                if (old.start..=old.end).contains(sp) {
                    *sp = new.end.wrapping_sub(old.end - *sp);
                }
            }
        }
    }
}

impl<C: Cost> Engine<C> {
    #[cold]
    pub(crate) fn enter_go_runtime(&mut self, machine: &impl Machine, role: Role) {
        if role == Role::Scheduler {
            self.suspend_goroutine();
        } else {
            self.stack.follow_move(machine);
            self.stack.goroutine = Goroutine::running(machine);
        }
    }

    /// Parts the goroutine from its thread, which goes on with a new stack whose root is the
    /// function that left the goroutine's. From here on, another thread may resume the goroutine.
    #[cold]
    pub(crate) fn suspend_goroutine(&mut self) {
        let Some(g) = self.stack.goroutine.as_ref().map(|goroutine| goroutine.g) else { return };
        let mut frames = self.stack.frames.iter();
        let switch = frames.rposition(|f| matches!(f.role, Role::Suspend | Role::Grow));
        let Some(switch) = switch else { return self.unexplained_switches += 1 };
        let root = self.stack.frames[switch];
        let mut moved = alloc::vec::Vec::new();
        while self.stack.frames.len() > switch + 1 {
            moved.extend(self.stack.pop());
        }
        let suspended = self.switch(self.new_stack());
        if let Some(mut ended) = self.goroutines.insert(g, suspended) {
            ended.settle();
        }
        self.stack.push_root(&mut self.graph, root.function(), root.returns.sp);
        for frame in moved.iter().rev() {
            self.stack.reopen(&mut self.graph, frame);
        }
    }

    /// The jump that ends `gogo`. It returns from `mcall` or `morestack`, starts a goroutine, or
    /// lands in a function that has recovered from a panic.
    pub(crate) fn resume_goroutine(&mut self, machine: &mut impl Machine, to: Target) {
        let goroutine = Goroutine::running(machine);
        let g = goroutine.as_ref().map(|goroutine| goroutine.g);
        let place = machine.place(to.pc);
        let running = self.stack.goroutine.as_ref().map(|goroutine| goroutine.g);
        if running.is_none() || running != g {
            self.unexplained_switches += u64::from(running.is_some() || g.is_none());
            let next = g.and_then(|g| self.goroutines.remove(&g));
            self.abandon_for(next.unwrap_or_else(|| self.new_stack()));
        }
        // The `g` of a goroutine that has ended is used again.
        if place.is_entry {
            self.abandon_for(self.new_stack());
        }
        self.stack.follow_move(machine);
        if !self.stack.frames.is_empty() {
            match self.stack.depth_of(place.function.id, to) {
                Some(depth) => return self.stack.truncate(depth),
                None => self.unexplained_switches += 1,
            }
            self.abandon_for(self.new_stack());
        }
        self.stack.goroutine = goroutine;
        self.run(machine, to);
    }
}
