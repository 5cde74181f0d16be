//! `jit-PID.dump`: a log of generated code, whose times tell apart the uses of one address.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;

use super::record::{FILE_HEADER_SIZE, FileHeader, Line, RECORD_HEADER_SIZE, Record, RecordHeader};
use crate::SourceFrame;

/// How much memory the names and lines of one file may take.
const MAX_KEPT_BYTES: usize = 512 << 20;
const MAX_CODE_BYTES: u64 = 1 << 32;

/// The code that a process has logged. Times are nanoseconds of `CLOCK_MONOTONIC`.
pub struct JitDump {
    file: File,
    header: Option<FileHeader>,
    position: u64,
    /// Set once reading has failed: the time after which what is known may be out of date.
    stopped_at: Option<u64>,
    kept_bytes: usize,
    placements: Vec<Placement>,
    /// Placements by the bit length of their size, then by start, in the order of the log. Within
    /// one size class, those that cover an address start near it.
    by_address: BTreeMap<u32, BTreeMap<u64, Vec<usize>>>,
    by_index: FxHashMap<u64, usize>,
    pending_lines: FxHashMap<u64, Vec<Line>>,
}

/// A function, for the time that it stayed at one address.
struct Placement {
    start: u64,
    size: u64,
    loaded: u64,
    moved_away: Option<u64>,
    name: Arc<str>,
    /// In order, with addresses counted from `start`.
    lines: Arc<[Line]>,
}

impl JitDump {
    /// Whether a mapping of `path` is how a process announces its jitdump file.
    pub fn is_announced_by(path: &Path) -> bool {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        name.starts_with("jit-") && name.ends_with(".dump")
    }

    /// Reads nothing yet: call [`Self::refresh`] before a lookup.
    pub fn new(file: File) -> Self {
        Self {
            file,
            header: None,
            position: 0,
            stopped_at: None,
            kept_bytes: 0,
            placements: Vec::new(),
            by_address: BTreeMap::new(),
            by_index: FxHashMap::default(),
            pending_lines: FxHashMap::default(),
        }
    }

    /// Reads the records that were completed since the last call. One system call if there are none.
    pub fn refresh(&mut self) {
        if self.stopped_at.is_none()
            && let Err(error) = self.read()
        {
            tracing::warn!("ignoring the rest of a jitdump file: {error}");
            self.stopped_at = Some(self.placements.last().map_or(0, |last| last.loaded));
        }
    }

    /// When the code that covered `address` at `time` was put there. A lookup at the time returned
    /// gives the same answer as one at `time`, so the two numbers identify a frame.
    pub fn load_time(&self, address: ProcessAddress, time: u64) -> Option<u64> {
        self.placement(address.0, time).map(|placement| placement.loaded)
    }

    /// The function and line that `address` lay in at `time`. `u64::MAX` asks for the latest.
    pub fn lookup(&self, address: ProcessAddress, time: u64) -> Option<SourceFrame> {
        let Placement { start, name, lines, .. } = self.placement(address.0, time)?;
        let reached = lines.partition_point(|line| line.address <= address.0 - start);
        let line = lines[..reached].last();
        Some(SourceFrame {
            file: line.map(|line| line.file.clone()).filter(|file| !file.is_empty()),
            line: line.map(|line| line.line).filter(|&line| line > 0),
            ..super::function(name)
        })
    }

    fn placement(&self, address: u64, time: u64) -> Option<&Placement> {
        let covers = |placement: &&Placement| address - placement.start < placement.size;
        let nearby = self.by_address.iter().flat_map(|(&bits, starts)| {
            starts.range(address.saturating_sub(1 << bits)..=address).map(|(_, uses)| uses)
        });
        if self.header.as_ref()?.counts_cycles {
            // Without comparable times, only an address that was used once has a sure name.
            let mut uses = nearby.flatten().map(|&index| &self.placements[index]).filter(covers);
            return uses.next().filter(|_| uses.next().is_none());
        }
        let latest = nearby.filter_map(|uses| {
            let before = uses.partition_point(|&index| self.placements[index].loaded <= time);
            uses[..before].iter().rev().find(|&&index| covers(&&self.placements[index]))
        });
        let placement = &self.placements[*latest.max()?];
        let current = placement.moved_away.is_none_or(|moved| time < moved);
        (current && self.stopped_at.is_none_or(|stopped| time <= stopped)).then_some(placement)
    }

    fn read(&mut self) -> io::Result<()> {
        let size = self.file.metadata()?.len();
        if size
            < self.position.saturating_add(RECORD_HEADER_SIZE as u64).max(FILE_HEADER_SIZE as u64)
        {
            return Ok(());
        }
        let mut reader = BufReader::with_capacity(64 << 10, self.file.try_clone()?);
        if self.header.is_none() {
            let mut bytes = [0; FILE_HEADER_SIZE];
            reader.rewind()?;
            reader.read_exact(&mut bytes)?;
            let header =
                FileHeader::parse(&bytes).ok_or(io::Error::other("its header is wrong"))?;
            (self.position, self.header) = (header.size.into(), Some(header));
        }
        reader.seek(SeekFrom::Start(self.position))?;
        let (mut bytes, mut body) = ([0; RECORD_HEADER_SIZE], Vec::new());
        while self.position + RECORD_HEADER_SIZE as u64 <= size {
            reader.read_exact(&mut bytes)?;
            // Zeros are space that the writer has reserved and not yet filled.
            let is_written =
                |it: &RecordHeader| it.size > 0 && self.position + u64::from(it.size) <= size;
            let Some(header) = RecordHeader::parse(&bytes).filter(is_written) else { break };
            let length = header.size.checked_sub(RECORD_HEADER_SIZE as u32);
            let length = length.ok_or(io::Error::other("a record is damaged"))?;
            let useful = length.min(header.useful_bytes());
            body.resize(useful as usize, 0);
            reader.read_exact(&mut body)?;
            reader.seek_relative((length - useful).into())?;
            self.position += u64::from(header.size);
            if let Some(record) = header.parse_body(&body) {
                self.apply(record, header.time);
            }
            if self.kept_bytes > MAX_KEPT_BYTES {
                return Err(io::Error::other(format!(
                    "its names take over {} MiB",
                    MAX_KEPT_BYTES >> 20
                )));
            }
        }
        Ok(())
    }

    fn apply(&mut self, record: Record, time: u64) -> Option<()> {
        self.kept_bytes += 2 * size_of::<Placement>();
        let (placement, index) = match record {
            Record::Lines { start, mut lines } => {
                let base = start.wrapping_add(self.header.as_ref()?.line_bias(start, &lines));
                for line in &mut lines {
                    line.address = line.address.wrapping_sub(base);
                }
                let files = lines.chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file));
                self.kept_bytes += files.map(|run| run[0].file.len()).sum::<usize>();
                self.kept_bytes += size_of_val(&lines[..]);
                lines.sort_by_key(|line| line.address);
                self.pending_lines.insert(start, lines);
                return None;
            }
            Record::Load { start, size, index, name } => {
                self.kept_bytes += name.len();
                let lines = self.pending_lines.remove(&start).unwrap_or_default().into();
                (Placement { start, size, loaded: time, moved_away: None, name, lines }, index)
            }
            Record::Move { start, index } => {
                let old = &mut self.placements[*self.by_index.get(&index)?];
                old.moved_away = Some(time);
                let (size, name, lines) = (old.size, old.name.clone(), old.lines.clone());
                (Placement { start, size, loaded: time, moved_away: None, name, lines }, index)
            }
        };
        if (1..=MAX_CODE_BYTES).contains(&placement.size) {
            let starts = self.by_address.entry(placement.size.ilog2() + 1).or_default();
            starts.entry(placement.start).or_default().push(self.placements.len());
            self.by_index.insert(index, self.placements.len());
            self.placements.push(placement);
        }
        Some(())
    }
}
