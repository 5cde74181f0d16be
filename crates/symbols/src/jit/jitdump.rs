//! `jit-PID.dump`: a log of generated code, whose times tell apart the uses of one address.
//!
//! Memory holds only where each function lay. Its name and lines are read when they are needed.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use rustc_hash::FxHashMap;
use unspool_binary::{GuardedFile, ProcessAddress};

use super::placements::{Placement, Placements};
use super::ranges::Allowance;
use super::record::{
    FILE_HEADER_SIZE, FIXED_BODY_SIZE, FileHeader, Line, RECORD_HEADER_SIZE, Record, RecordHeader,
};
use crate::SourceFrame;

/// A function's lines come just before it, so only a damaged file has more waiting.
const MAX_PENDING_LINES: usize = 4096;

/// The code that a process has logged. Times are nanoseconds of `CLOCK_MONOTONIC`.
pub struct JitDump {
    file: GuardedFile,
    header: Option<FileHeader>,
    position: u64,
    /// The time of the last record that was read.
    latest: u64,
    /// Whether reading has failed, so that what is known may be out of date after `latest`.
    has_stopped: bool,
    placements: Placements,
    /// For an address, the file offset of the lines of the code that is loaded there next.
    pending_lines: FxHashMap<u64, u64>,
}

impl JitDump {
    /// Whether a mapping of `path` is how a process announces its jitdump file.
    pub fn is_announced_by(path: &Path) -> bool {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        name.starts_with("jit-") && name.ends_with(".dump")
    }

    /// Reads nothing yet: call [`Self::refresh`] before a lookup.
    pub fn new(file: impl Into<GuardedFile>) -> Self {
        let file = file.into();
        let (header, position, latest, has_stopped, placements, pending_lines) = Default::default();
        Self { file, header, position, latest, has_stopped, placements, pending_lines }
    }

    /// Reads the records that were completed since the last call. One system call if there are none.
    pub fn refresh(&mut self) {
        self.refresh_within(&Allowance::default());
    }

    /// The same, forgetting functions if need be.
    pub fn refresh_within(&mut self, allowance: &Allowance) {
        if !self.has_stopped
            && let Err(error) = self.fit(allowance).and_then(|()| self.read(allowance))
            // Until its file system answers, no name can be read from it either.
            && error.kind() != io::ErrorKind::TimedOut
        {
            tracing::warn!("ignoring the rest of a jitdump file: {error}");
            self.has_stopped = true;
        }
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.placements.bytes()
    }

    /// Whether an [`Allowance`] has made it forget functions that still exist.
    pub fn has_forgotten(&self) -> bool {
        self.placements.has_forgotten()
    }

    /// Makes the next refresh read the whole file again.
    pub fn rewind(&mut self) {
        (self.header, self.position, self.has_stopped) = Default::default();
        (self.placements, self.pending_lines) = Default::default();
    }

    /// Frees what only a lookup before `time` could need.
    pub fn forget_before(&mut self, time: u64) {
        if !self.counts_cycles() {
            self.placements.settle_until(time);
        }
    }

    /// When the code that covered `address` at `time` was put there. A lookup at the time returned
    /// gives the same answer as one at `time`, so the two numbers identify a frame.
    pub fn load_time(&self, address: ProcessAddress, time: u64) -> Option<u64> {
        self.placement(address.0, time).map(|placement| placement.loaded)
    }

    /// The function and line that `address` lay in at `time`. `u64::MAX` asks for the latest.
    pub fn lookup(&self, address: ProcessAddress, time: u64) -> Option<SourceFrame> {
        let placement = self.placement(address.0, time)?;
        // The file may have been overwritten since it was first read.
        let name = match self.record_at(placement.name_at)? {
            Record::Load { index, name, .. } if index == placement.index => name,
            _ => return None,
        };
        let line = self.line(placement, address.0 - placement.start);
        Some(SourceFrame {
            file: line.as_ref().map(|line| line.file.clone()).filter(|file| !file.is_empty()),
            line: line.map(|line| line.line).filter(|&line| line > 0),
            ..super::function(&name)
        })
    }

    /// The line that is `offset` bytes into a function.
    fn line(&self, placement: &Placement, offset: u64) -> Option<Line> {
        let position = Some(placement.lines_at).filter(|&position| position > 0)?;
        let Record::Lines { start, lines } = self.record_at(position)? else { return None };
        let base = start.wrapping_add(self.header.as_ref()?.line_bias(start, &lines));
        let reached = lines.into_iter().filter(|line| line.address.wrapping_sub(base) <= offset);
        reached.max_by_key(|line| line.address.wrapping_sub(base))
    }

    fn record_at(&self, position: u64) -> Option<Record> {
        let mut bytes = [0; RECORD_HEADER_SIZE];
        let mut file = self.file.at(position);
        file.read_exact(&mut bytes).ok()?;
        let header = RecordHeader::parse(&bytes)?;
        let length = header.size.checked_sub(RECORD_HEADER_SIZE as u32)?;
        let mut body = vec![0; length.min(header.useful_bytes()) as usize];
        file.read_exact(&mut body).ok()?;
        header.parse_body(&body)
    }

    fn counts_cycles(&self) -> bool {
        self.header.as_ref().is_some_and(|header| header.counts_cycles)
    }

    fn placement(&self, address: u64, time: u64) -> Option<&Placement> {
        if self.counts_cycles() {
            // Without comparable times, only an address that was used once has a sure name.
            return self.placements.only_one_at(address).filter(|_| !self.has_stopped);
        }
        self.placements.at(address, time).filter(|_| !self.has_stopped || time <= self.latest)
    }

    fn fit(&mut self, allowance: &Allowance) -> io::Result<()> {
        if !self.counts_cycles() {
            self.placements.shrink(allowance);
        } else if self.bytes() > allowance.bytes {
            // To know that an address was used only once takes the whole history.
            self.placements = Placements::default();
            return Err(io::Error::other("it has too many functions, and no usable times"));
        }
        Ok(())
    }

    fn read(&mut self, allowance: &Allowance) -> io::Result<()> {
        let size = self.file.metadata()?.len();
        if size
            < self.position.saturating_add(RECORD_HEADER_SIZE as u64).max(FILE_HEADER_SIZE as u64)
        {
            return Ok(());
        }
        let mut reader = BufReader::with_capacity(64 << 10, self.file.at(0));
        if self.header.is_none() {
            let mut bytes = [0; FILE_HEADER_SIZE];
            reader.read_exact(&mut bytes)?;
            let header =
                FileHeader::parse(&bytes).ok_or(io::Error::other("its header is wrong"))?;
            (self.position, self.header) = (header.size.into(), Some(header));
        }
        reader.seek(SeekFrom::Start(self.position))?;
        let (mut bytes, mut body) = ([0; RECORD_HEADER_SIZE], [0; FIXED_BODY_SIZE]);
        while self.position + RECORD_HEADER_SIZE as u64 <= size {
            reader.read_exact(&mut bytes)?;
            // Zeros are space that the writer has reserved and not yet filled.
            let is_written =
                |it: &RecordHeader| it.size > 0 && self.position + u64::from(it.size) <= size;
            let Some(header) = RecordHeader::parse(&bytes).filter(is_written) else { break };
            let length = (header.size as usize).checked_sub(RECORD_HEADER_SIZE);
            let length = length.ok_or(io::Error::other("a record is damaged"))?;
            let body = &mut body[..length.min(FIXED_BODY_SIZE)];
            reader.read_exact(body)?;
            reader.seek_relative((length - body.len()) as i64)?;
            if let Some(record) = header.parse_body(body) {
                self.apply(record, header.time);
            }
            self.position += u64::from(header.size);
            self.fit(allowance)?;
        }
        Ok(())
    }

    /// `record` lies at `self.position`.
    fn apply(&mut self, record: Record, time: u64) {
        match record {
            Record::Lines { start, .. } => {
                if self.pending_lines.len() >= MAX_PENDING_LINES {
                    self.pending_lines.clear();
                }
                self.pending_lines.insert(start, self.position);
                return;
            }
            Record::Load { start, size, index, .. } => self.placements.add(Placement {
                start,
                size,
                loaded: time,
                moved_away: u64::MAX,
                index,
                name_at: self.position,
                lines_at: self.pending_lines.remove(&start).unwrap_or(0),
            }),
            Record::Move { from, to, index } => {
                self.placements.move_to(index, from, to, time);
            }
        }
        self.latest = time;
    }
}
