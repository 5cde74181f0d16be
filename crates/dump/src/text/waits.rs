//! What threads wait for, and deadlocks, as text.

use std::collections::HashMap;
use std::io;

use anstyle::Style;

use super::{Page, TROUBLE};
use crate::{Holder, Snapshot, ThreadStack, Wait, WaitKind};

/// A snapshot's threads, by their IDs.
pub struct Threads<'a>(HashMap<u32, &'a ThreadStack>);

impl<'a> Threads<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        Self(snapshot.threads.iter().map(|stack| (stack.thread.tid, stack)).collect())
    }

    pub fn write_deadlock(&self, page: &mut Page<'_>, cycle: &[u32]) -> io::Result<()> {
        page.end_line()?;
        page.line(TROUBLE, "Deadlock:")?;
        let mut waits =
            cycle.iter().filter_map(|&tid| Some((tid, self.0.get(&tid)?.waits_for.as_ref()?)));
        waits.try_for_each(|(tid, wait)| {
            page.line(Style::new(), format_args!("  {} {}", self.name(tid), self.describe(wait)))
        })
    }

    /// The lines under a stack's heading.
    pub fn write_locks(&self, page: &mut Page<'_>, stack: &ThreadStack) -> io::Result<()> {
        if stack.holds_gil {
            page.line(Style::new(), "  holds the GIL")?;
        }
        stack
            .waits_for
            .iter()
            .try_for_each(|wait| page.line(Style::new(), format_args!("  {}", self.describe(wait))))
    }

    fn describe(&self, wait: &Wait) -> String {
        let noun = match wait.kind {
            WaitKind::ReadWriteLock => "read-write lock",
            WaitKind::Condition => "condition variable",
            kind => kind.name(),
        };
        let what = match (wait.kind, &wait.name, wait.held_by()) {
            (WaitKind::Join, _, Some(tid)) => {
                return format!("waits for the end of {}", self.name(tid));
            }
            (WaitKind::Gil, ..) => "the GIL".into(),
            (_, Some(name), _) => format!("the {noun} {name} at {}", wait.address),
            (_, None, _) => format!("the {noun} at {}", wait.address),
        };
        let holder = match (wait.holder, wait.kind) {
            (Holder::Thread(tid), _) => format!(", held by {}", self.name(tid)),
            (Holder::Absent(id), _) => {
                format!(
                    ", held by thread {id}, which has ended, or is in another process or namespace"
                )
            }
            (Holder::Refused, _) => {
                return "waits for ever, since the kernel has found its mutex to be in a deadlock"
                    .into();
            }
            (Holder::NotRecorded, WaitKind::Condition | WaitKind::Barrier) => String::new(),
            (Holder::NotRecorded, _) => ", whose owner is not recorded".into(),
        };
        format!("waits for {what}{holder}")
    }

    fn name(&self, tid: u32) -> String {
        match self.0.get(&tid).and_then(|stack| stack.thread.name.as_ref()) {
            Some(name) => format!("thread {tid} \"{name}\""),
            None => format!("thread {tid}"),
        }
    }
}
