//! A core file, from the kernel or from a debugger. It is read in pieces and never mapped, so its
//! size costs no memory.

mod headers;
mod link_map;
mod notes;
mod unpack;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use unspool_binary::{Arch, FileOffset, ProcessAddress};

use self::headers::{Headers, Load};
pub use self::link_map::mappings_from_loader;
pub use self::notes::Notes;
use crate::{Backing, Error, Mapping, Memory};

/// The memory that a core holds.
#[derive(Debug)]
pub struct Core {
    pub arch: Arch,
    file: File,
    /// In order of address.
    loads: Vec<Load>,
}

impl Core {
    /// Reads a plain or compressed core from a file or a pipe.
    pub fn open(input: File) -> Result<(Self, Notes), Error> {
        let (file, mut damage) = unpack::plain(input)?;
        let length = file.metadata()?.len();
        let Headers { arch, loads, notes: places } = Headers::read(&file, length)?;
        let mut notes = Notes::read(&file, length, arch, &places);
        let ends = loads.iter().filter(|load| load.stored > 0).map(Load::end_in_file);
        let expected = ends.chain(places.iter().map(|place| place.end)).max().unwrap_or(0);
        if expected > length {
            damage.push(format!("cut short at {length} of {expected} bytes"));
        }
        damage.extend(notes.damage.take().map(|what| format!("damaged ({what})")));
        let damage = damage.join(", and ");
        if notes.threads.is_empty() {
            let how = if damage.is_empty() { "incomplete" } else { &damage };
            return Err(Error::Damaged(format!("{how}: no thread's registers are in it")));
        } else if !damage.is_empty() {
            let lost = loads.iter().filter(|load| load.stored > 0 && load.end_in_file() > length);
            match lost.count() {
                0 => tracing::warn!("the core is {damage}"),
                lost => tracing::warn!("the core is {damage}: {lost} mappings lack their memory"),
            }
        }
        Ok((Self { arch, file, loads }, notes))
    }

    /// Joins the segments, which have permissions, with the `files`, which have names. `gcore`
    /// writes no segment for an unchanged file, so those mappings are only marked readable.
    pub fn mappings(&self, files: Vec<Mapping>, vdso: Option<ProcessAddress>) -> Vec<Mapping> {
        let mut mappings = files;
        mappings.extend(self.loads.iter().map(|load| load.mapping.clone()));
        mappings.retain(|mapping| mapping.size() > 0);
        mappings.sort_by_key(|mapping| mapping.range.start);
        let mut joined: Vec<Mapping> = Vec::new();
        for mut next in mappings {
            if let Some(last) = joined.last_mut().filter(|last| last.range.end > next.range.start) {
                // Whichever starts later takes over from there, and inherits a file.
                let rest = tail(last, next.range.end);
                if next.backing == Backing::Anonymous {
                    next.backing = tail(last, next.range.start).backing;
                }
                last.range.end = next.range.start;
                joined.pop_if(|last| last.size() == 0);
                joined.push(next);
                joined.extend(Some(rest).filter(|rest| rest.size() > 0));
            } else {
                joined.push(next);
            }
        }
        joined.retain(|mapping| mapping.size() > 0);
        for mapping in joined.iter_mut().filter(|mapping| Some(mapping.range.start) == vdso) {
            (mapping.backing, mapping.executable) = (Backing::Vdso, true);
        }
        joined
    }

    /// Whether a segment describes the mapping at `address`.
    pub fn has_segment_at(&self, address: ProcessAddress) -> bool {
        self.load_at(address).is_some()
    }

    /// Fills `buffer` from the core. For the bytes that its writer chose to leave out,
    /// `left_out` fills the start of a buffer and returns how much. Bytes that were cut off are
    /// lost: they differed from any file's.
    pub fn read_with(
        &self,
        mut address: ProcessAddress,
        mut buffer: &mut [u8],
        left_out: impl Fn(ProcessAddress, &mut [u8]) -> Option<usize>,
    ) -> Option<()> {
        if self.arch == Arch::Arm64 {
            // The processor ignores a pointer's top byte, so allocators keep tags there.
            address.0 &= u64::MAX >> 8;
        }
        while !buffer.is_empty() {
            let stored = self.load_at(address).and_then(|load| {
                let inside = address.offset_from(load.mapping.range.start)?;
                (inside < load.stored).then(|| (load.offset.plus(inside), load.stored - inside))
            });
            let filled = match stored {
                Some((FileOffset(offset), available)) => {
                    let length = buffer.len().min(available as usize);
                    self.file.read_exact_at(&mut buffer[..length], offset).ok()?;
                    length
                }
                None => left_out(address, buffer).filter(|&filled| filled > 0)?,
            };
            (address, buffer) = (address.plus(filled as u64), &mut buffer[filled..]);
        }
        Some(())
    }

    /// The parts of `range` that it stores. The kernel leaves holes for pages never written.
    pub fn stored(&self, range: Range<ProcessAddress>) -> Vec<Range<ProcessAddress>> {
        let first = self.loads.partition_point(|load| load.mapping.range.end <= range.start);
        let mut parts = Vec::new();
        for load in self.loads[first..].iter().take_while(|l| l.mapping.range.start < range.end) {
            let base = load.mapping.range.start;
            let in_file = |address: ProcessAddress| {
                load.offset.0.saturating_add(address.0.saturating_sub(base.0).min(load.stored))
            };
            let (mut next, end) = (in_file(range.start), in_file(range.end));
            while next < end {
                let start = match seek(&self.file, SeekFrom::Data(next)) {
                    Ok(start) if start < end => start,
                    Ok(_) | Err(rustix::io::Errno::NXIO) => break,
                    Err(_) => next,
                };
                next = seek(&self.file, SeekFrom::Hole(start)).unwrap_or(end).clamp(start + 1, end);
                parts.push(base.plus(start - load.offset.0)..base.plus(next - load.offset.0));
            }
        }
        parts
    }

    fn load_at(&self, address: ProcessAddress) -> Option<&Load> {
        let after = self.loads.partition_point(|load| load.mapping.range.start <= address);
        self.loads[..after].last().filter(|load| load.mapping.range.contains(&address))
    }
}

impl Memory for Core {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        self.read_with(address, buffer, |_, _| None)
    }
}

/// The part of `mapping` from `start` on.
fn tail(mapping: &Mapping, start: ProcessAddress) -> Mapping {
    let mut tail = Mapping { range: start..mapping.range.end, ..mapping.clone() };
    if let Backing::File { offset, .. } = &mut tail.backing {
        *offset = offset.plus(start.0.wrapping_sub(mapping.range.start.0));
    }
    tail
}
