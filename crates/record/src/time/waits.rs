//! Joining each wait to the stack that was taken when it began.

use rustc_hash::FxHashMap;

use super::wakers::WokenBy;

/// What is known of each thread between its reports, as indices of stacks.
#[derive(Default)]
pub struct OpenWaits {
    waiting: FxHashMap<u32, Waiting>,
    /// The stack of its latest sample on a CPU.
    running: FxHashMap<u32, usize>,
}

pub struct Waiting {
    since: u64,
    read_at: u64,
    pub stack: usize,
    /// Earlier intervals have the time before this.
    pub counted_to: u64,
    pub woken_by: Option<WokenBy>,
}

impl OpenWaits {
    pub fn begin(&mut self, tid: u32, since: u64, read_at: u64, stack: usize) {
        self.waiting
            .insert(tid, Waiting { since, read_at, stack, counted_to: since, woken_by: None });
    }

    pub fn wake(&mut self, tid: u32, by: WokenBy) {
        self.waiting.entry(tid).and_modify(|wait| wait.woken_by = Some(by));
    }

    /// For the wait from `since` to `until`: its stack, unless that was lost or read too late, the
    /// time from which it has yet to be counted, and what ended it.
    pub fn end(
        &mut self,
        tid: u32,
        since: u64,
        until: u64,
    ) -> (Option<usize>, u64, Option<WokenBy>) {
        match self.waiting.remove(&tid).filter(|wait| wait.since == since) {
            Some(wait) => {
                ((wait.read_at <= until).then_some(wait.stack), wait.counted_to, wait.woken_by)
            }
            None => (None, since, None),
        }
    }

    pub fn into_open(self) -> FxHashMap<u32, Waiting> {
        self.waiting
    }

    pub fn reopen(&mut self, tid: u32, wait: Waiting) {
        self.waiting.insert(tid, wait);
    }

    pub fn ran(&mut self, tid: u32, stack: usize) {
        self.running.insert(tid, stack);
    }

    /// The stack to which a thread's last moments on a CPU go.
    pub fn take_last_running(&mut self, tid: u32) -> Option<usize> {
        self.running.remove(&tid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_never_gets_another_waits_stack_or_a_torn_one() {
        let mut waits = OpenWaits::default();
        waits.begin(1, 100, 100, 7);
        assert_eq!(waits.end(1, 150, 200).0, None);
        waits.begin(1, 300, 350, 8);
        assert_eq!(waits.end(1, 300, 340).0, None);
        waits.begin(1, 400, 450, 9);
        assert_eq!(waits.end(1, 400, 460).0, Some(9));
    }
}
