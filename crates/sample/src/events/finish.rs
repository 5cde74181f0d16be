//! From the kernel's records to reports: each walk is checked, and finished if need be.

use unspool_binary::ProcessAddress;
use unspool_runtimes::Sampled;
use unspool_target::{Memory, PageCache};
use unspool_unwind::{Code, End, Handover, Reason, Stack};

use super::{EventSampler, Raw, RawMessage, RawSample, Toll};
use crate::processes::{LazyMemory, Process, sampled};
use crate::shared::MAX_USER_FRAMES;
use crate::stack_copy::StackCopy;
use crate::{Message, Report, Sample, Wait, clock};

/// The copy of a fiber's or an alternate stack ends at this size.
const LARGE_COPY: usize = 128 << 10;

impl EventSampler {
    pub(super) fn report(&mut self, record: Raw, sink: &mut dyn FnMut(Report<'_>)) {
        let (pid, event) = (record.pid(), record.event());
        if self.processes.get(pid).is_none() {
            // The record of its parent's start can have been lost too.
            let _ = self.processes.survey(pid, clock::now());
        }
        let cgroup = if let Raw::Sample(sample) = &record { sample.cgroup.as_ref() } else { None };
        self.processes.identify(pid, cgroup);
        match (self.processes.get(pid), record) {
            (_, Raw::Release(release)) => sink(Report::Release(release)),
            (None, _) => self.orphans[event.index()] += 1,
            (Some(process), _) if process.is_unspool => {}
            (Some(_), Raw::Sample(sample)) => self.finish(*sample, sink),
            (Some(process), Raw::Message(RawMessage { time, tid, bytes, .. })) => {
                let thread = process.thread(tid);
                sink(Report::Message(Message { time, thread, event, bytes: &bytes }));
            }
            (Some(process), Raw::Wait(wait)) => {
                let woken = wait.woken.max(wait.since).min(wait.time);
                let (asleep, runnable) = (wait.since..woken, woken..wait.time);
                sink(Report::Wait(Wait {
                    thread: process.thread(wait.tid),
                    event,
                    asleep,
                    runnable,
                    ran: wait.ran,
                }));
            }
        }
    }

    fn finish(&mut self, raw: RawSample, sink: &mut dyn FnMut(Report<'_>)) {
        let RawSample { time, pid, tid, is_asleep, kernel, mut frames, cursor, reading, .. } = raw;
        let mut reading = reading.map(|it| *it).unwrap_or_default();
        let Some(process) = self.processes.up_to_date(pid) else { return };
        if let Some(cause) = cursor.miss() {
            *self.misses.entry(cause).or_default() += 1;
        }

        // The kernel notices most changes itself. This catches the rest, and those that raced.
        let stale = {
            let (mut region, as_of) =
                (process.code.space.region_finder(), raw.mappings_as_of.min(time));
            frames
                .iter()
                .position(|it| region(it.address().lookup()).is_none_or(|it| it.since > as_of))
        };
        let known = frames.len();
        let mut user = match (stale, cursor.end()) {
            (Some(first), _) => {
                frames.truncate(first);
                Stack::new(frames, End::Incomplete(Reason::UnknownMapping))
            }
            (None, Some(end)) => Stack::new(frames, end),
            _ if is_asleep => {
                {
                    // Most sleepers are never read again, so their memory is not kept open.
                    process.code.sample(
                        sampled(tid),
                        &cursor.registers(),
                        &PageCache::new(&LazyMemory::new(pid)),
                    )
                }
            }
            (None, None) => {
                let mut user = process.code.resume(Handover {
                    cursor: &cursor,
                    frames,
                    reading: &mut reading,
                    limit: MAX_USER_FRAMES as usize,
                    time,
                    copy: &SampledMemory { copy: &raw.stack, process },
                    live: &PageCache::new(&process.memory),
                });
                if user.end == End::Incomplete(Reason::UnreadableMemory) {
                    user.end = End::Incomplete(Reason::ShortCopy);
                }
                user
            }
        };
        let is_short = user.end == End::Incomplete(Reason::ShortCopy);
        let toll = match raw.stack.bytes() {
            // Only the code at the cursor came, so the ring was full.
            ..=8 | LARGE_COPY.. if is_short => Toll::Stack,
            bytes @ ..LARGE_COPY if process.code.descriptors().is_none() => Toll::Copy(bytes),
            _ => Toll::Risk,
        };
        self.source.learn(&process.code.space, user.frames.get(known..).unwrap_or_default(), toll);
        let thread = Sampled { time, ..sampled(tid) };
        let has_new_descriptors =
            !is_asleep && process.code.finish(&mut user, &reading, thread, &process.memory);
        process.name_thread(tid, &user);
        self.kernel_frames.note(&kernel, |address| self.source.kernel_name(address));
        // The innermost user frame would seem to call a function deep in the kernel.
        if self.kernel_frames.is_cut(&kernel) {
            user = Stack::new(Vec::new(), End::Incomplete(Reason::TooDeep));
        }
        let finished_in_kernel = stale.is_none() && cursor.end().is_some();
        let (thread, kernel) = (process.thread(tid), &kernel);
        sink(Report::Sample(Sample {
            time,
            thread,
            read_at: if is_asleep { clock::now() } else { time },
            event: raw.event,
            weight: raw.weight,
            key: raw.key,
            labels: &raw.labels,
            space: &process.code.space,
            kernel,
            user: &user,
            finished_in_kernel,
        }));

        if !finished_in_kernel || has_new_descriptors {
            self.processes.mark_changed(pid);
        }
        if user.end == End::Incomplete(Reason::UnknownMapping) {
            self.processes.survey_again(pid);
        }
    }
}

/// A sample's copy of the stack, and the generated code that no file holds.
struct SampledMemory<'a> {
    copy: &'a StackCopy,
    process: &'a Process,
}

impl Memory for SampledMemory<'_> {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        self.copy.read(address, buffer).or_else(|| {
            // An executable stack has changed by now, but code seldom has.
            let Process { code, memory, .. } = self.process;
            let is_code =
                code.space.region(address)?.code == Code::Generated && !self.copy.is_near(address);
            is_code.then(|| code.read_generated(address, buffer, memory))?
        })
    }
}
