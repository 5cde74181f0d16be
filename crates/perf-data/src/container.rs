//! The parts of a file, as `perf.data-file-format.txt` in Linux's sources describes them.
//!
//! ```text
//! a file:   header │ the events' attributes │ records │ where each feature is │ features
//! a pipe:   magic  │ records, of which the first hold attributes and features
//! ```
//!
//! Every size is checked against the file before it is used.

use std::io::Read;

use byteorder::LE;
use linux_perf_event_reader::{PerfEventAttr, PerfEventType, SoftwareCounterType};
use ruzstd::decoding::StreamingDecoder;
use unspool_profile::ReadError;

use crate::damaged;
use crate::features::{self, Features};

const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;

// The records that perf itself adds, from `enum perf_user_event_type`.
const ATTRIBUTES: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const AUXTRACE: u32 = 71;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED_WITH_SIZE: u32 = 83;

/// What is left to read of some bytes. Numbers are little-endian.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, count: u64) -> Result<&'a [u8], ReadError> {
        self.0.split_off(..count as usize).ok_or_else(|| damaged("it is cut short"))
    }

    /// A number of `size` bytes.
    pub fn number(&mut self, size: u64) -> Result<u64, ReadError> {
        Ok(self.take(size)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The part of `file` whose offset and size come next.
    fn section(&mut self, file: &'a [u8]) -> Result<&'a [u8], ReadError> {
        let mut file = Self(file);
        file.take(self.number(8)?)?;
        file.take(self.number(8)?)
    }

    /// The next record, if there is one.
    pub fn record(&mut self) -> Result<Option<Record<'a>>, ReadError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (kind, misc) = (self.number(4)? as u32, self.number(2)? as u16);
        let size = self.number(2)?.checked_sub(8).ok_or_else(|| damaged("a record has no size"))?;
        let body = self.take(size)?;
        // These two are followed by bytes that their size leaves out.
        match kind {
            TRACING_DATA => self.take(Self(body).number(4)?)?,
            AUXTRACE => self.take(Self(body).number(8)?)?,
            _ => &[],
        };
        Ok(Some(Record { kind, misc, body }))
    }
}

pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

pub struct Event {
    pub name: String,
    pub attributes: PerfEventAttr,
    /// What its records have as their ID.
    pub ids: Vec<u64>,
}

impl Event {
    fn new(attributes: PerfEventAttr, ids: &[u8]) -> Self {
        let name = match attributes.type_ {
            PerfEventType::Software(SoftwareCounterType::CpuClock) => "cpu-clock",
            PerfEventType::Software(SoftwareCounterType::TaskClock) => "task-clock",
            _ => "events",
        };
        let ids = ids.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        Self { name: name.to_owned(), attributes, ids }
    }
}

pub struct Container<'a> {
    pub events: Vec<Event>,
    pub features: Features<'a>,
    /// The records that stand in the file, and those that it had compressed.
    pub plain: &'a [u8],
    pub unpacked: Vec<u8>,
}

impl<'a> Container<'a> {
    pub fn parse(file: &'a [u8], limit: u64) -> Result<Self, ReadError> {
        let unsupported = |what: &str| Err(ReadError::Unsupported(format!("a perf.data {what}")));
        let mut header = Bytes(file);
        let (events, features, unpacked) = Default::default();
        let mut container = Self { events, features, plain: &[], unpacked };
        container.plain = match (header.take(8)?, header.number(8)?) {
            (b"PERFILE2", PIPE_HEADER_BYTES) => header.0,
            (b"PERFILE2", FILE_HEADER_BYTES) => container.read_sections(header, file)?,
            (b"2ELIFREP", _) => {
                return unsupported("of a big-endian machine; give the text of `perf script`");
            }
            _ => {
                return unsupported(
                    "of a newer or older version than unspool knows; give the text of `perf script`",
                );
            }
        };
        container.read_own_records(limit)?;
        if container.features.has(features::IS_FOLDER) {
            return unsupported("that is one of a folder's files; record without --threads");
        }
        for (event, name) in container.events.iter_mut().zip(container.features.event_names()?) {
            event.name = name;
        }
        Ok(container)
    }

    /// Returns the records.
    fn read_sections(
        &mut self,
        mut header: Bytes<'a>,
        file: &'a [u8],
    ) -> Result<&'a [u8], ReadError> {
        let entry_bytes = header.number(8)?;
        let (mut entries, records) = (Bytes(header.section(file)?), header.section(file)?);
        if records.is_empty() {
            return Err(damaged("perf has not finished it, because it still runs or was killed"));
        }
        let mut id_bytes = 0;
        while !entries.0.is_empty() {
            let mut entry = Bytes(entries.take(entry_bytes)?);
            let attributes = attributes(entry.take(entry_bytes.saturating_sub(16))?)?.0;
            let ids = entry.section(file)?;
            id_bytes += ids.len();
            if id_bytes > file.len() {
                return Err(damaged("its events share their IDs"));
            }
            self.events.push(Event::new(attributes, ids));
        }
        header.take(16)?;
        let present = header.take(32)?;
        let records_end = records.as_ptr_range().end.addr() - file.as_ptr().addr();
        let mut places = Bytes(&file[records_end..]);
        for feature in (0..256).filter(|bit| present[bit / 8] >> (bit % 8) & 1 == 1) {
            self.features.add(feature as u64, places.section(file)?)?;
        }
        Ok(records)
    }

    fn read_own_records(&mut self, limit: u64) -> Result<(), ReadError> {
        let (mut records, mut packed) = (Bytes(self.plain), Vec::new());
        while let Some(record) = records.record()? {
            let mut body = Bytes(record.body);
            match record.kind {
                ATTRIBUTES => {
                    let (attributes, size) = attributes(body.0)?;
                    body.take(size)?;
                    self.events.push(Event::new(attributes, body.0));
                }
                BUILD_ID => self.features.add_build_id(&record)?,
                FEATURE => self.features.add(body.number(8)?, body.0)?,
                COMPRESSED => packed.extend(body.0),
                COMPRESSED_WITH_SIZE => {
                    let size = body.number(8)?;
                    packed.extend(body.take(size)?);
                }
                _ => {}
            }
        }
        if !packed.is_empty() {
            // All the pieces are one zstd frame, which perf never ends. This is an empty last block.
            packed.extend([1, 0, 0]);
            let decoder = StreamingDecoder::new(&packed[..]).map_err(damaged)?;
            decoder
                .take(limit.saturating_add(1))
                .read_to_end(&mut self.unpacked)
                .map_err(damaged)?;
        }
        if self.unpacked.len() as u64 > limit { Err(ReadError::TooLarge(limit)) } else { Ok(()) }
    }
}

/// The attributes at the start of `bytes`, and their size.
fn attributes(bytes: &[u8]) -> Result<(PerfEventAttr, u64), ReadError> {
    PerfEventAttr::parse::<_, LE>(bytes).map_err(|_| damaged("an event is of no known kind"))
}
