//! The kernel's records, in order of time.

use linux_perf_event_reader::constants::PERF_RECORD_MISC_MMAP_BUILD_ID;
use linux_perf_event_reader::{
    CpuMode, Endianness, EventRecord, Mmap2FileId, RawData, RawEventRecord, RecordParseInfo,
    RecordType, SampleFormat,
};
use rustc_hash::FxHashMap;
use unspool_binary::{BuildId, FileOffset, ProcessAddress};
use unspool_profile::ReadError;
use unspool_target::{Backing, FileId, Mapping};

use crate::container::{Bytes, Container, Record};
use crate::damaged;

const PROT_EXEC: u32 = 4;

/// Each record with the index of its event. perf writes one CPU's buffer after another's.
pub fn in_order<'a>(
    container: &'a Container<'_>,
) -> Result<impl Iterator<Item = (usize, RawEventRecord<'a>)>, ReadError> {
    let events = &container.events;
    if events.is_empty() {
        return Err(damaged("it names no event"));
    }
    if events.iter().any(|event| event.attributes.sample_format.contains(SampleFormat::READ)) {
        return Err(ReadError::Unsupported(
            "a perf.data whose samples read counters, as with `:S`; give the text of `perf script`"
                .into(),
        ));
    }
    let layout = |event: &crate::container::Event| {
        RecordParseInfo::new(&event.attributes, Endianness::LittleEndian)
    };
    let layouts = Vec::from_iter(events.iter().map(layout));
    let ids =
        events.iter().enumerate().flat_map(|(index, it)| it.ids.iter().map(move |&id| (id, index)));
    let event_of = FxHashMap::from_iter(ids);
    let raw = move |&Record { kind, misc, body }: &Record<'a>, event: usize| {
        RawEventRecord::new(RecordType(kind), misc, RawData::Single(body), layouts[event])
    };

    let mut all = Vec::new();
    for bytes in [container.plain, &container.unpacked] {
        let (mut records, mut time) = (Bytes(bytes), 0);
        while let Some(record) = records.record()? {
            if RecordType(record.kind).is_builtin_type() {
                // perf sees to it that all events have their ID in the same place.
                let id = raw(&record, 0).id();
                let event = id.and_then(|id| event_of.get(&id)).copied().unwrap_or(0);
                time = raw(&record, event).timestamp().unwrap_or(time);
                all.push((time, event, record));
            }
        }
    }
    all.sort_by_key(|(time, ..)| *time);
    Ok(all.into_iter().map(move |(_, event, record)| (event, raw(&record, event))))
}

pub fn parse<'a>(raw: &RawEventRecord<'a>) -> Result<EventRecord<'a>, ReadError> {
    // The library asserts that this length, which follows five other fields, fits its place.
    let has_build_id =
        raw.record_type == RecordType::MMAP2 && raw.misc & PERF_RECORD_MISC_MMAP_BUILD_ID != 0;
    if has_build_id && raw.data.as_slice().get(32).is_some_and(|&length| length > 20) {
        return Err(damaged("a build ID is too long"));
    }
    raw.parse().map_err(|_| damaged("a record lacks some of its fields"))
}

/// Code that was mapped, from either version of the record for that.
pub struct Mapped {
    pub pid: i32,
    pub is_kernel: bool,
    /// As the record spells it, such as `[kernel.kallsyms]_text`.
    pub name: Vec<u8>,
    pub offset: u64,
    pub mapping: Mapping,
    pub build_id: Option<BuildId>,
}

impl Mapped {
    pub fn of(record: &EventRecord<'_>) -> Option<Self> {
        let (pid, mode, name, (start, length, offset), identity) = match record {
            EventRecord::Mmap(it) if it.is_executable => {
                (it.pid, it.cpu_mode, it.path, (it.address, it.length, it.page_offset), None)
            }
            EventRecord::Mmap2(it)
                if it.protection & PROT_EXEC != 0 || it.cpu_mode == CpuMode::Kernel =>
            {
                (
                    it.pid,
                    it.cpu_mode,
                    it.path,
                    (it.address, it.length, it.page_offset),
                    Some(&it.file_id),
                )
            }
            _ => return None,
        };
        let (id, build_id) = match identity {
            Some(Mmap2FileId::InodeAndVersion(it)) => {
                (Some(FileId { device: (it.major, it.minor), inode: it.inode }), None)
            }
            Some(Mmap2FileId::BuildId(id)) if !id.is_empty() => {
                (None, Some(BuildId(id[..].into())))
            }
            _ => (None, None),
        };
        let name = name.as_slice().into_owned();
        let mapping = Mapping {
            range: ProcessAddress(start)..ProcessAddress(start.saturating_add(length)),
            readable: true,
            writable: false,
            executable: true,
            backing: Backing::from_kernel_name(&name, id, FileOffset(offset)),
        };
        Some(Self { pid, is_kernel: mode == CpuMode::Kernel, name, offset, mapping, build_id })
    }
}
