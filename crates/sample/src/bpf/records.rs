//! The ring's records, put together as samples.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;
use unspool_unwind::{Cursor, Reading};
use zerocopy::FromBytes;

use crate::events::{Raw, RawMessage, RawSample};
use crate::host::until_nul;
use crate::shared::{
    self, CGROUP_SLOTS, CgroupRecord, PageRecord, ReleaseRecord, SampleRecord, WaitRecord,
};
use crate::stack_copy::StackCopy;
use crate::{EventId, Release};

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
        match u32::read_from_prefix(record).ok()?.0 {
            shared::RECORD_WAIT => {
                self.records.push(Raw::Wait(WaitRecord::read_from_bytes(record).ok()?));
            }
            shared::RECORD_PAGE => {
                let page = PageRecord::ref_from_bytes(record).ok()?;
                let mut stack = self.take_pages(page.slot, page.time);
                stack.add(ProcessAddress(page.address), &page.bytes);
                self.pages.insert(page.slot, (page.time, stack));
            }
            shared::RECORD_SAMPLE => {
                let sample = self.sample(record)?;
                self.records.push(Raw::Sample(Box::new(sample)));
            }
            shared::RECORD_MESSAGE => {
                let (SampleRecord { time, pid, tid, event, .. }, bytes) =
                    SampleRecord::read_from_prefix(record).ok()?;
                let (event, bytes) = (EventId(event), bytes.into());
                self.records.push(Raw::Message(RawMessage { time, pid, tid, event, bytes }));
            }
            shared::RECORD_RELEASE => {
                let ReleaseRecord { event, time, pid, key, length, new_start, new_length, .. } =
                    ReleaseRecord::read_from_bytes(record).ok()?;
                let (event, moved) =
                    (EventId(event), (new_length > 0).then_some((new_start, new_length)));
                self.records.push(Raw::Release(Release { time, pid, event, key, length, moved }));
            }
            shared::RECORD_CGROUP => {
                let cgroup = CgroupRecord::ref_from_bytes(record).ok()?;
                self.cgroups
                    .insert(cgroup_slot(cgroup.id), (cgroup.id, cgroup_path(cgroup).into()));
            }
            _ => return None,
        }
        Some(())
    }

    /// Pages of another time belong to a sample that was lost, or this one was held back.
    fn take_pages(&mut self, slot: u32, time: u64) -> StackCopy {
        match self.pages.entry(slot) {
            Entry::Occupied(pages) if pages.get().0 == time => pages.remove().1,
            _ => StackCopy::default(),
        }
    }

    fn sample(&mut self, record: &[u8]) -> Option<RawSample> {
        let (head, rest) = SampleRecord::read_from_prefix(record).ok()?;
        let mut stack = self.take_pages(head.slot, head.time);
        let (cursor, rest) = Cursor::read_from_prefix(rest).ok()?;
        let (kernel, rest) = rest.split_at_checked(head.kernel_frames as usize * 8)?;
        let (rest, labels) = rest
            .split_at(rest.len().checked_sub(head.labels as usize * size_of::<shared::Label>())?);
        let (user, runtime) =
            rest.split_at(rest.len().checked_sub(head.runtime_words as usize * 8)?);
        if head.code != 0 {
            stack.add(cursor.address().raw(), &head.code.to_le_bytes());
        }
        let SampleRecord { time, pid, tid, weight, key, mappings_as_of, .. } = head;
        let cgroup = self.cgroups.get(&cgroup_slot(head.cgroup));
        Some(RawSample {
            event: EventId(head.event),
            weight,
            key,
            is_asleep: head.is_asleep != 0,
            time,
            pid,
            tid,
            cgroup: cgroup.filter(|(id, _)| *id == head.cgroup).map(|(_, path)| path.clone()),
            labels: super::labels::parse(labels),
            kernel: array(kernel),
            frames: array(user),
            mappings_as_of,
            cursor,
            stack,
            reading: (!runtime.is_empty()).then(|| Box::new(Reading::parse(runtime))),
        })
    }
}

fn cgroup_slot(id: u64) -> u64 {
    id % u64::from(CGROUP_SLOTS)
}

fn cgroup_path(cgroup: &CgroupRecord) -> String {
    let names = cgroup.names.iter().map(|name| until_nul(name));
    let names: Vec<_> = names.take_while(|name| !name.is_empty()).collect();
    names.iter().rev().flat_map(|name| ["/".into(), String::from_utf8_lossy(name)]).collect()
}

fn array<T: FromBytes>(bytes: &[u8]) -> Vec<T> {
    let read = |item| T::read_from_bytes(item).unwrap_or_else(|_| T::new_zeroed());
    bytes.chunks_exact(size_of::<T>()).map(read).collect()
}
