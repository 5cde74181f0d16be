//! The files of Linux's `perf`, unwound and named.
//!
//! Internal to unspool: this API changes without notice.
//!
//! A `perf.data` has no names. It has the mappings of each process, and for each sample either the
//! return addresses that the kernel found by frame pointers, or registers and a copy of the stack.

mod container;
mod features;
mod files;
mod kernel;
mod naming;
mod processes;
mod records;
mod stacks;
mod starts;

use std::sync::Arc;
use std::time::SystemTime;

use linux_perf_event_reader::{EventRecord, RecordType, SampleFormat};
use unspool_binary::DebugSearch;
use unspool_profile::{Profile, ReadError};

use self::container::Container;
use self::files::Files;
use self::kernel::Kernel;
use self::naming::Samples;
use self::processes::Processes;

const LOST_SAMPLES: RecordType = RecordType(13);

/// Reads a `perf.data`, which may unpack to `limit` bytes. If it is known when the file was
/// `written`, programs that have no build ID must be older than that.
pub fn read(
    bytes: &[u8],
    limit: u64,
    written: Option<SystemTime>,
    search: &Arc<DebugSearch>,
) -> Result<Profile, ReadError> {
    let container = Container::parse(bytes, limit)?;
    let features = &container.features;
    let mut files = Files::new(features, written, search);
    let mut kernel = Kernel::new(features);
    let mut processes = Processes::new(features.arch()?);
    let mut samples = Samples::default();
    // perf reports a loss when it happens and, in later versions, again at the end.
    let mut lost = [0_u64; 2];
    for (event, raw) in records::in_order(&container)? {
        processes.starts.latest = processes.starts.latest.max(raw.timestamp().unwrap_or(0));
        match records::parse(&raw)? {
            EventRecord::Sample(sample) => samples.add(event, &sample, &processes),
            EventRecord::Comm(named) => processes.name(&named),
            EventRecord::Fork(fork) => processes.fork(&fork, raw.misc),
            EventRecord::Lost(loss) => lost[0] = lost[0].saturating_add(loss.count),
            EventRecord::Raw(mut raw) if raw.record_type == LOST_SAMPLES => {
                let count = raw.data.read_u64::<byteorder::LE>().unwrap_or(0);
                lost[1] = lost[1].saturating_add(count);
            }
            record => match records::Mapped::of(&record) {
                Some(mapped) if mapped.is_kernel => kernel.note(&mapped),
                Some(mapped) => processes.map(&mapped, files.contents(&mapped)),
                None => {}
            },
        }
    }
    files.starts = processes.starts;
    let mut profile = samples.into_profile(&container.events, &kernel, &files, limit)?;
    profile.title = features.command().unwrap_or_default();
    let has = |field| container.events.iter().any(|it| it.attributes.sample_format.contains(field));
    if !has(SampleFormat::STACK_USER) {
        profile.notes.push(match has(SampleFormat::CALLCHAIN) {
            true => "perf followed frame pointers, so code without them cuts a stack short or hides \
                     its caller. `perf record --call-graph dwarf` does not need them.",
            false => "perf took no call stacks. `perf record --call-graph dwarf` takes them.",
        }.to_owned());
    }
    let lost = lost[0].max(lost[1]);
    profile.notes.extend((lost > 0).then(|| format!("perf lost {lost} samples or other records.")));
    Ok(profile)
}

fn damaged(cause: impl ToString) -> ReadError {
    ReadError::damaged("perf.data", cause)
}
