//! Signal handlers. Each is the root of a stack of its own: the interrupted function did not call it.

use alloc::boxed::Box;

use unspool_count_protocol::Role;

use crate::stack::{Interrupted, Link};
use crate::{Cost, Engine, Machine, Target};

impl<C: Cost> Engine<C> {
    /// A signal stops the thread `at`. [`run`](Self::run) then tells where its handler starts.
    pub fn interrupt(&mut self, at: Target) {
        let stack = self.switch(self.new_stack());
        self.stack.interrupted = Some(Box::new(Interrupted { stack, at }));
    }

    /// The handler returns, and the thread goes on `at`, which the handler may have changed.
    pub fn return_from_signal(&mut self, machine: &mut impl Machine, at: Target) {
        let stopped = self.end_interruption();
        if stopped.is_some_and(|stopped| stopped.pc == at.pc) || self.stack.frames.is_empty() {
            return;
        }
        let place = machine.place(at.pc);
        match stopped {
            Some(stopped) if place.function.role == Role::Preempt => {
                let goroutine = self.stack.goroutine.clone();
                self.interrupt(stopped);
                self.stack.goroutine = goroutine;
                self.run(machine, at);
            }
            // The handler has forged a call, as Go does to turn a fault into a panic.
            Some(stopped) if place.is_entry => {
                let site = self.site(machine.place(stopped.pc).location);
                self.call(machine, site, at.pc, stopped);
            }
            _ if self.land(place.function.id, at) => {}
            Some(stopped) => {
                let site = self.site(machine.place(stopped.pc).location);
                self.jump(machine, site, at.pc);
            }
            None => self.start_fiber(machine, at),
        }
    }

    /// Goes back to the interrupted stack, and returns where it stopped.
    pub(crate) fn end_interruption(&mut self) -> Option<Target> {
        let Interrupted { stack, at } = *self.stack.interrupted.take()?;
        self.abandon_for(stack);
        Some(at)
    }

    /// Go's preemption is an interruption too, and ends when its root returns.
    pub(crate) fn end_preemption(&mut self) -> bool {
        let base = self.stack.frames.get(self.stack.base());
        base.is_some_and(|frame| frame.link == Link::Root && frame.role == Role::Preempt)
            && self.end_interruption().is_some()
    }
}
