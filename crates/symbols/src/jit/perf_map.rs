//! `/tmp/perf-PID.map`: lines of `START SIZE NAME`, of which a later one overrides an earlier one.
//!
//! The lines have no times. So where one has replaced another, it names only what was sampled
//! after it was read. For an earlier sample, either line could be the right one.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use unspool_binary::{ProcessAddress, Root};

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
    file: Option<File>,
    /// How far the file was read, and the last line before there.
    position: u64,
    last_line: Vec<u8>,
    /// Whether the line that was added last lacked its end.
    is_unfinished: bool,
    /// By start. Ranges do not overlap.
    code: BTreeMap<u64, Code>,
    warned: bool,
}

#[derive(Clone)]
struct Code {
    end: u64,
    name: Arc<str>,
    /// When its line was read, if that replaced another name. Otherwise zero.
    since: u64,
}

impl PerfMap {
    /// Reads nothing yet: call [`Self::refresh`] before a lookup.
    pub fn new(process: JitProcess) -> Self {
        let (last_line, code) = Default::default();
        Self {
            process,
            file: None,
            position: 0,
            last_line,
            is_unfinished: false,
            code,
            warned: false,
        }
    }

    /// Reads what was written since the last call. `now` is on the clock of the samples.
    /// Call this while the process lives, and its names outlast its container.
    pub fn refresh(&mut self, now: impl Fn() -> u64) {
        self.open();
        let Some(file) = self.file.take() else { return };
        if let Err(error) = self.read(&file, &now) {
            self.forget();
            self.warn(&error.to_string());
        }
        self.file = Some(file);
    }

    /// The name of the code at `address`, unless other code may have been there at `time`.
    pub fn name(&self, address: ProcessAddress, time: u64) -> Option<&Arc<str>> {
        let (_, Code { end, name, since }) = self.code.range(..=address.0).next_back()?;
        (address.0 < *end && time >= *since).then_some(name)
    }

    /// The function that a [`Self::name`] stands for.
    pub fn function(name: &Arc<str>) -> SourceFrame {
        super::function(name)
    }

    fn open(&mut self) {
        let identity = |file: &File| file.metadata().ok().map(|it| (it.dev(), it.ino()));
        match self.process.root.open_unless_link(self.path()) {
            Ok(file) => {
                if self.file.as_ref().map(identity) != Some(identity(&file))
                    && file.metadata().is_ok_and(|metadata| self.is_trusted(&metadata))
                {
                    self.file = Some(file);
                    self.forget();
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

    fn read(&mut self, mut file: &File, now: &dyn Fn() -> u64) -> io::Result<()> {
        // In this order, all that is read was written before `time`.
        let (size, time) = (file.metadata()?.len(), now());
        if size > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("it is over {} MiB", MAX_FILE_BYTES >> 20)));
        }
        // Some runtimes write the whole file anew.
        let mut line = vec![0; self.last_line.len()];
        let before = file.read_exact_at(&mut line, self.position - self.last_line.len() as u64);
        if before.is_err() || line != self.last_line {
            self.forget();
        }
        file.seek(SeekFrom::Start(self.position))?;
        let mut reader = BufReader::new(file.take(size.saturating_sub(self.position)));
        loop {
            line.clear();
            let count = (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
            if self.last_line.last().is_none_or(|&last| last == b'\n') {
                self.add(&line, time);
            }
            // A last line that lacks its end is read again, and then overrides itself.
            if !line.ends_with(b"\n") && count < MAX_LINE_BYTES {
                return Ok(());
            }
            self.position += count;
            std::mem::swap(&mut self.last_line, &mut line);
        }
    }

    fn add(&mut self, line: &[u8], time: u64) -> Option<()> {
        let (start, rest) = hex_field(line)?;
        let (size, name) = hex_field(rest)?;
        let end = start.checked_add(size).filter(|&end| end > start)?;
        let name = super::text(Some(name.trim_ascii()).filter(|name| !name.is_empty())?);
        let mut since = 0;
        while let Some((&old_start, old)) = self.code.range(..end).next_back()
            && old.end > start
        {
            let old = self.code.remove(&old_start)?;
            let is_same = old.name == name || std::mem::take(&mut self.is_unfinished);
            since = since.max(if is_same { old.since } else { time });
            if old_start < start {
                self.code.insert(old_start, Code { end: start, ..old.clone() });
            }
            if old.end > end {
                self.code.insert(end, old);
            }
        }
        self.code.insert(start, Code { end, name, since });
        self.is_unfinished = !line.ends_with(b"\n") && line.len() < MAX_LINE_BYTES as usize;
        Some(())
    }

    fn forget(&mut self) {
        (self.position, self.last_line, self.is_unfinished, self.code) = Default::default();
    }

    fn warn(&mut self, why: &str) {
        if !std::mem::replace(&mut self.warned, true) {
            tracing::warn!("ignoring {}: {why}", self.path());
        }
    }
}

fn hex_field(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (field, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let field = str::from_utf8(field).ok()?;
    let digits = field.strip_prefix("0x").or(field.strip_prefix("0X")).unwrap_or(field);
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}
