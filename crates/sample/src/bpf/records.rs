//! The ring's records, put together as samples.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;
use unspool_unwind::{Cursor, Reading};
use zerocopy::FromBytes;

use super::layout::{self, CGROUP_NAME_BYTES, CGROUP_SLOTS, RecordHead, SampleHead};
use crate::EventId;
use crate::events::{Raw, RawMessage, RawSample, RawWait};
use crate::host::until_nul;
use crate::stack_copy::StackCopy;

#[derive(Default)]
pub struct Assembler {
    /// For each scratch slot, the time of the sample that is on its way, and its pages so far.
    pages: FxHashMap<u32, (u64, StackCopy)>,
    /// The ID and the path of a cgroup, in the slot that the kernel keeps it in.
    cgroups: FxHashMap<u64, (u64, Arc<str>)>,
    pub records: Vec<Raw>,
}

impl Assembler {
    pub fn add(&mut self, record: &[u8]) -> Option<()> {
        let (head, body) = RecordHead::read_from_prefix(record).ok()?;
        match head.kind {
            layout::RECORD_WAIT => {
                self.records.push(Raw::Wait(RawWait::read_from_bytes(record).ok()?));
            }
            layout::RECORD_PAGE => {
                let (address, bytes) = u64::read_from_prefix(body).ok()?;
                let mut stack = self.take_pages(&head);
                stack.add(ProcessAddress(address), bytes);
                self.pages.insert(head.slot, (head.time, stack));
            }
            layout::RECORD_SAMPLE => {
                let stack = self.take_pages(&head);
                self.records.push(Raw::Sample(Box::new(self.sample(head.time, body, stack)?)));
            }
            layout::RECORD_MESSAGE => {
                let (SampleHead { pid, tid, event, .. }, bytes) =
                    SampleHead::read_from_prefix(body).ok()?;
                let (time, event) = (head.time, EventId(event));
                let message = RawMessage { time, pid, tid, event, bytes: bytes.into() };
                self.records.push(Raw::Message(message));
            }
            layout::RECORD_CGROUP => {
                let ([_, id], names) = <[u64; 2]>::read_from_prefix(record).ok()?;
                self.cgroups.insert(id % CGROUP_SLOTS, (id, cgroup_path(names).into()));
            }
            _ => return None,
        }
        Some(())
    }

    /// Pages of another time belong to a sample that was lost, or this one was held back.
    fn take_pages(&mut self, head: &RecordHead) -> StackCopy {
        match self.pages.entry(head.slot) {
            Entry::Occupied(pages) if pages.get().0 == head.time => pages.remove().1,
            _ => StackCopy::default(),
        }
    }

    fn sample(&self, time: u64, body: &[u8], mut stack: StackCopy) -> Option<RawSample> {
        let (head, rest) = SampleHead::read_from_prefix(body).ok()?;
        let (cursor, rest) = Cursor::read_from_prefix(rest).ok()?;
        let (kernel, rest) = rest.split_at_checked(head.kernel_frames as usize * 8)?;
        let (user, runtime) =
            rest.split_at(rest.len().checked_sub(head.runtime_words as usize * 8)?);
        if head.code != [0; 8] {
            stack.add(cursor.address().raw(), &head.code);
        }
        let SampleHead { pid, tid, weight, key, mappings_as_of, .. } = head;
        let cgroup = self.cgroups.get(&(head.cgroup % CGROUP_SLOTS));
        Some(RawSample {
            event: EventId(head.event),
            weight,
            key,
            is_asleep: head.is_asleep != 0,
            time,
            pid,
            tid,
            cgroup: cgroup.filter(|(id, _)| *id == head.cgroup).map(|(_, path)| path.clone()),
            kernel: array(kernel),
            frames: array(user),
            mappings_as_of,
            cursor,
            stack,
            reading: Reading::parse(runtime),
        })
    }
}

fn cgroup_path(names: &[u8]) -> String {
    let names = names.chunks_exact(CGROUP_NAME_BYTES).map(until_nul);
    let names: Vec<_> = names.take_while(|name| !name.is_empty()).collect();
    names.iter().rev().flat_map(|name| ["/".into(), String::from_utf8_lossy(name)]).collect()
}

fn array<T: FromBytes>(bytes: &[u8]) -> Vec<T> {
    let read = |item| T::read_from_bytes(item).unwrap_or_else(|_| T::new_zeroed());
    bytes.chunks_exact(size_of::<T>()).map(read).collect()
}
