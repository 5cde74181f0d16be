//! The ring's records, put together as samples.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;
use unspool_unwind::Cursor;
use unspool_unwind::runtimes::Reading;
use zerocopy::FromBytes;

use super::layout::{
    CAUSE_TIMER, CAUSE_WAIT, RECORD_PAGE, RECORD_SAMPLE, RECORD_WAIT, RecordHead, SampleHead,
};
use crate::events::{Cause, Raw, RawSample, RawWait};
use crate::stack_copy::StackCopy;

#[derive(Default)]
pub struct Assembler {
    /// For each scratch slot, the time of the sample that is on its way, and its pages so far.
    pages: FxHashMap<u32, (u64, StackCopy)>,
    pub records: Vec<Raw>,
    /// What a timer's sample stands for, unless it says so itself.
    pub period: Option<u64>,
}

impl Assembler {
    pub fn add(&mut self, record: &[u8]) -> Option<()> {
        let (head, body) = RecordHead::read_from_prefix(record).ok()?;
        if head.kind == RECORD_WAIT {
            self.records.push(Raw::Wait(RawWait::read_from_bytes(record).ok()?));
            return Some(());
        }
        // Pages of another time belong to a sample that was lost, or this one was held back.
        let mut stack = match self.pages.entry(head.slot) {
            Entry::Occupied(pages) if pages.get().0 == head.time => pages.remove().1,
            _ => StackCopy::default(),
        };
        match head.kind {
            RECORD_PAGE => {
                let (address, bytes) = u64::read_from_prefix(body).ok()?;
                stack.add(ProcessAddress(address), bytes);
                self.pages.insert(head.slot, (head.time, stack));
            }
            RECORD_SAMPLE => self.records.push(Raw::Sample(Box::new(sample(
                head.time,
                body,
                stack,
                self.period,
            )?))),
            _ => return None,
        }
        Some(())
    }
}

fn sample(time: u64, body: &[u8], mut stack: StackCopy, period: Option<u64>) -> Option<RawSample> {
    let (head, rest) = SampleHead::read_from_prefix(body).ok()?;
    let (cursor, rest) = Cursor::read_from_prefix(rest).ok()?;
    let (kernel, rest) = rest.split_at_checked(head.kernel_frames as usize * 8)?;
    let (user, runtime) = rest.split_at(rest.len().checked_sub(head.runtime_words as usize * 8)?);
    if head.code != [0; 8] {
        stack.add(cursor.address().raw(), &head.code);
    }
    let SampleHead { pid, tid, mappings_as_of, .. } = head;
    let cause = match head.cause {
        CAUSE_TIMER => Cause::Timer(period.unwrap_or(head.ran)),
        CAUSE_WAIT => Cause::Wait,
        _ => Cause::EarlierWait,
    };
    Some(RawSample {
        cause,
        time,
        pid,
        tid,
        kernel: array(kernel),
        frames: array(user),
        mappings_as_of,
        cursor,
        stack,
        reading: Reading::parse(runtime),
    })
}

fn array<T: FromBytes>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks_exact(size_of::<T>()).filter_map(|item| T::read_from_bytes(item).ok()).collect()
}
