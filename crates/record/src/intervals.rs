//! Cutting a recording into intervals, so that its memory stays level.

use std::path::Path;

use crate::aggregate::{Aggregate, RawFrame, RawStack, State};

impl Aggregate {
    /// Ends the interval at `time`, and returns the next one. A sleep that goes on has its time so
    /// far in this one. If records were lost, a wait's end can be among them.
    pub fn split(&mut self, time: u64, has_losses: bool) -> Self {
        let mut next = Self { start: time, unit: self.unit, ..Self::default() };
        for (tid, mut wait) in self.waits.take_open() {
            if has_losses && !Path::new(&format!("/proc/{tid}")).exists() {
                continue;
            }
            // How long a thread has been waiting for a CPU is known only once it gets one.
            if !is_runnable(tid) {
                self.spend(wait.stack, State::Asleep, wait.counted_to.min(time)..time);
                wait.counted_to = wait.counted_to.max(time);
            }
            wait.stack = next.copy_stack(self, wait.stack);
            next.waits.reopen(tid, wait);
        }
        next
    }

    fn copy_stack(&mut self, old: &Self, index: usize) -> usize {
        let (stack, _) = old.stacks.get_index(index).expect("a wait has its stack");
        let copy_frame = |&frame: &u32| {
            let (frame, &seen) =
                old.frames.get_index(frame as usize).expect("a stack has its frames");
            if let RawFrame::File(id, _) = frame {
                self.modules.entry(*id).or_insert_with(|| old.modules[id].clone());
            }
            self.intern(frame.clone(), seen)
        };
        let frames = stack.frames.iter().map(copy_frame).collect();
        let thread = self.threads.insert_full(old.threads[stack.thread].clone()).0;
        self.add_stack(RawStack { thread, frames, end: stack.end })
    }
}

fn is_runnable(tid: u32) -> bool {
    // The state follows the thread's name, which is in parentheses.
    let stat = std::fs::read(format!("/proc/{tid}/task/{tid}/stat")).unwrap_or_default();
    stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
}
