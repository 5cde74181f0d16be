//! `/tmp/perf-PID.map`: lines of `START SIZE NAME`, of which a later one overrides an earlier one.
//!
//! The lines have no times. So where one has replaced another, it names only what was sampled
//! after it was read. For an earlier sample, either line could be the right one.
//!
//! Memory holds only where each line is. Its name is read when it is needed.

use std::fs::Metadata;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use unspool_binary::{GuardedFile, ProcessAddress, Root};

use super::ranges::{Allowance, Ranges};
use crate::SourceFrame;

const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_LINE_BYTES: u64 = 64 << 10;
/// File times come from a clock that lags by up to a tick.
const CLOCK_SLACK: Duration = Duration::from_millis(20);

/// What it takes to find a process's perf map, and to tell that it wrote it.
#[derive(Clone, Debug)]
pub struct JitProcess {
    /// Its view of the file system.
    pub root: Arc<Root>,
    /// Its ID in its own PID namespace.
    pub pid: u32,
    /// Its user, as unspool's own namespace numbers them.
    pub uid: u32,
    /// When it started. A map last written before then is another process's.
    pub started: SystemTime,
}

/// The names that a process has written to its perf map.
pub struct PerfMap {
    process: JitProcess,
    /// Held open, since a container's `/tmp` goes away with its last process.
    file: Option<GuardedFile>,
    /// How far the file was read, and the last line before there.
    position: u64,
    last_line: Vec<u8>,
    /// Each line, and when it was read if it replaced another name. Otherwise that time is zero.
    code: Ranges<(MapLine, u64)>,
    warned: bool,
}

/// Where a name stands in a [`PerfMap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MapLine {
    offset: u32,
    length: u32,
    name_hash: u64,
}

impl PerfMap {
    /// Reads nothing yet: call [`Self::refresh`] before a lookup.
    pub fn new(process: JitProcess) -> Self {
        let (last_line, code) = Default::default();
        Self { process, file: None, position: 0, last_line, code, warned: false }
    }

    /// Reads what was written since the last call, and returns whether there is a map by now.
    /// `now` is on the clock of the samples. Functions are forgotten if `allowance` demands it.
    ///
    /// Call this while the process lives, and its names outlast its container.
    pub fn refresh(&mut self, allowance: &Allowance, now: impl Fn() -> u64) -> bool {
        self.open();
        let Some(file) = self.file.take() else { return false };
        if let Err(error) = self.read(&file, allowance, &now) {
            self.rewind();
            self.warn(&error.to_string());
        }
        self.file = Some(file);
        true
    }

    /// The line for the code at `address`, unless other code may have been there at `time`.
    pub fn line(&self, address: ProcessAddress, time: u64) -> Option<MapLine> {
        self.code.get(address.0).filter(|(_, since)| time >= *since).map(|(line, _)| *line)
    }

    /// The function that was at `address` at `time`. If `known` is what [`Self::line`] said then,
    /// it holds even though a later line has replaced it.
    pub fn lookup(
        &self,
        address: ProcessAddress,
        time: u64,
        known: Option<MapLine>,
    ) -> Option<SourceFrame> {
        // The file may have been written anew, with the same name in another place.
        let current = self.line(address, time);
        let hash = known.or(current)?.name_hash;
        known.into_iter().chain(current).find_map(|line| {
            let mut text = vec![0; line.length as usize];
            self.file.as_ref()?.at(line.offset.into()).read_exact(&mut text).ok()?;
            let (_, name) = parse(&text).filter(|(_, name)| name_hash(name) == hash)?;
            Some(super::function(&super::text(name)))
        })
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.code.bytes()
    }

    /// Whether an [`Allowance`] has made it forget functions.
    pub fn has_forgotten(&self) -> bool {
        self.code.survivors.is_some()
    }

    /// Makes the next refresh read the whole file again.
    pub fn rewind(&mut self) {
        (self.position, self.last_line, self.code) = Default::default();
    }

    fn open(&mut self) {
        let identity = |file: &GuardedFile| file.metadata().ok().map(|it| (it.dev(), it.ino()));
        match self.process.root.open_unless_link(self.path()).map(GuardedFile::from) {
            Ok(file) => {
                if self.file.as_ref().map(identity) != Some(identity(&file))
                    && file.metadata().is_ok_and(|metadata| self.is_trusted(&metadata))
                {
                    self.file = Some(file);
                    self.rewind();
                }
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                self.warn("it is a symbolic link, or not a regular file");
            }
            Err(_) => {}
        }
    }

    fn path(&self) -> String {
        format!("/tmp/perf-{}.map", self.process.pid)
    }

    fn is_trusted(&mut self, file: &Metadata) -> bool {
        let written = file.modified().ok().and_then(|time| time.checked_add(CLOCK_SLACK));
        if written.is_some_and(|written| written < self.process.started) {
            self.warn("it is left over from an earlier process");
        } else if file.nlink() > 1 {
            self.warn("it is a hard link, so it may be some other file");
        } else if ![0, self.process.uid].contains(&file.uid()) {
            self.warn("it belongs neither to the process's user nor to root");
        } else {
            return true;
        }
        false
    }

    fn read(
        &mut self,
        file: &GuardedFile,
        allowance: &Allowance,
        now: &dyn Fn() -> u64,
    ) -> io::Result<()> {
        // In this order, all that is read was written before `time`.
        let (size, time) = (file.metadata()?.len(), now());
        if size > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("it is over {} MiB", MAX_FILE_BYTES >> 20)));
        }
        // Some runtimes write the whole file anew.
        let mut line = vec![0; self.last_line.len()];
        let before = file.at(self.position - self.last_line.len() as u64).read_exact(&mut line);
        if before.is_err() || line != self.last_line {
            self.rewind();
        }
        // A new line may replace one that was forgotten.
        let earliest = if self.has_forgotten() { time } else { 0 };
        let rest = file.at(self.position).take(size.saturating_sub(self.position));
        let mut reader = BufReader::new(rest);
        loop {
            line.clear();
            let count = (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
            if self.last_line.last().is_none_or(|&last| last == b'\n')
                && let Some((range, name)) = parse(&line)
            {
                let (offset, length) = (self.position as u32, count as u32);
                let new = MapLine { offset, length, name_hash: name_hash(name) };
                let since = self.code.overlapping(range.clone()).map(|&(old, since)| {
                    if old.name_hash == new.name_hash || old.offset == offset {
                        since
                    } else {
                        time
                    }
                });
                let since = since.fold(earliest, u64::max);
                self.code.insert(range, (new, since));
            }
            self.code.shrink(allowance.bytes, &allowance.wanted);
            // A last line that lacks its end is read again, and then overrides itself.
            if !line.ends_with(b"\n") && count < MAX_LINE_BYTES {
                return Ok(());
            }
            self.position += count;
            std::mem::swap(&mut self.last_line, &mut line);
        }
    }

    fn warn(&mut self, why: &str) {
        if !std::mem::replace(&mut self.warned, true) {
            tracing::warn!("ignoring {}: {why}", self.path());
        }
    }
}

fn name_hash(name: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name)
}

fn parse(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let (start, rest) = hex_field(line)?;
    let (size, name) = hex_field(rest)?;
    let end = start.checked_add(size).filter(|&end| end > start)?;
    Some((start..end, Some(name.trim_ascii()).filter(|name| !name.is_empty())?))
}

fn hex_field(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (field, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let field = str::from_utf8(field).ok()?;
    let digits = field.strip_prefix("0x").or(field.strip_prefix("0X")).unwrap_or(field);
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}
