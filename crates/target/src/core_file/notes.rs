//! A core's notes, as `fs/binfmt_elf.c` writes them. They are read one by one, since most of
//! their bulk is vector registers.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use unspool_binary::{Arch, FileOffset, ProcessAddress};

use crate::auxv::Auxv;
use crate::bytes::{command_line, u32_at, u64_at, until_nul};
use crate::register_set::{self, NT_ARM_PAC_MASK, NT_ARM_TLS, NT_PRSTATUS};
use crate::{Backing, Mapping, Signal, Thread};

const NT_PRPSINFO: u32 = 3;
const NT_AUXV: u32 = 6;
const NT_SIGINFO: u32 = u32::from_be_bytes(*b"SIGI");
const NT_FILE: u32 = u32::from_be_bytes(*b"FILE");
const WANTED: [u32; 7] =
    [NT_PRSTATUS, NT_PRPSINFO, NT_AUXV, NT_SIGINFO, NT_FILE, NT_ARM_TLS, NT_ARM_PAC_MASK];

/// Far more than a million mappings need. The kernel's own limit is 16 MB at most.
const MAX_NOTE: u64 = 256 << 20;

#[derive(Debug, Default)]
pub struct Notes {
    /// The thread that caused the dump comes first.
    pub threads: Vec<Thread>,
    pub signal: Option<Signal>,
    pub pid: Option<u32>,
    pub name: String,
    pub command_line: String,
    pub auxv: Auxv,
    pub files: Vec<Mapping>,
    /// The first thing that was wrong with them.
    pub damage: Option<&'static str>,
}

impl Notes {
    pub fn read(file: &File, length: u64, arch: Arch, places: &[Range<u64>]) -> Self {
        let mut notes = Self::default();
        let mut read_up_to = 0;
        for place in places {
            // Segments that overlap would multiply the work.
            let mut rest = place.start.max(read_up_to)..place.end.min(length);
            read_up_to = read_up_to.max(rest.end);
            while !rest.is_empty() {
                let Some(next) = notes.read_one(file, arch, &rest) else {
                    if place.end <= length {
                        notes.damage.get_or_insert("some notes are unreadable");
                    }
                    break;
                };
                rest.start = next;
            }
        }
        notes
    }

    /// Takes the note at the start of `rest`, and returns where the next one starts.
    fn read_one(&mut self, file: &File, arch: Arch, rest: &Range<u64>) -> Option<u64> {
        let head = &mut [0; 20][..(rest.end - rest.start).min(20) as usize];
        file.read_exact_at(head, rest.start).ok()?;
        let (name_size, size, kind) = (u32_at(head, 0)?, u32_at(head, 4)?, u32_at(head, 8)?);
        let start = rest.start + 12 + u64::from(name_size).next_multiple_of(4);
        let end = start + u64::from(size);
        if head.iter().all(|&byte| byte == 0) {
            return Some(rest.end);
        } else if end > rest.end {
            return None;
        }
        let name = &head[12..head.len().min(12 + name_size as usize)];
        if WANTED.contains(&kind) && (name.starts_with(b"CORE") || name.starts_with(b"LINUX")) {
            if !name.contains(&0) {
                self.damage.get_or_insert("a note's name has no terminator");
            }
            let mut body = vec![0; (u64::from(size) <= MAX_NOTE).then_some(size as usize)?];
            file.read_exact_at(&mut body, start).ok()?;
            if self.take(arch, kind, &body).is_none() {
                self.damage.get_or_insert("a note is too short");
            }
        }
        Some(end.next_multiple_of(4).min(rest.end))
    }

    fn take(&mut self, arch: Arch, kind: u32, body: &[u8]) -> Option<()> {
        match kind {
            // `elf_prstatus` has the signal at 12, the thread's ID at 32 and its registers at 112.
            NT_PRSTATUS => {
                let (registers, system_call) = register_set::general(arch, body.get(112..)?)?;
                let number = i32::from(u32_at(body, 12)? as u16);
                self.signal.get_or_insert(Signal { number, ..Signal::default() });
                let (tid, registers) = (u32_at(body, 32)?, Some(registers));
                self.threads.push(Thread {
                    tid,
                    inner_tid: tid,
                    registers,
                    system_call,
                    ..Thread::default()
                });
            }
            // `elf_prpsinfo` has the process's ID at 24, its name at 40 and its arguments at 56.
            NT_PRPSINFO => {
                self.pid = u32_at(body, 24);
                self.name = String::from_utf8_lossy(until_nul(body.get(40..56)?)).into_owned();
                self.command_line = command_line(until_nul(body.get(56..136)?));
            }
            // `gcore` writes one for each thread.
            NT_SIGINFO if self.threads.len() <= 1 => {
                self.signal = Some(Signal::from_siginfo(body)?)
            }
            NT_AUXV => self.auxv = Auxv::parse(body),
            NT_FILE => self.take_files(body)?,
            NT_ARM_TLS | NT_ARM_PAC_MASK if arch == Arch::Arm64 => {
                register_set::extend(self.threads.last_mut()?.registers.as_mut()?, kind, body);
            }
            _ => {}
        }
        Some(())
    }

    /// A count and the unit of offsets, then each start, end and offset, then each name.
    fn take_files(&mut self, body: &[u8]) -> Option<()> {
        let (count, unit) = (u64_at(body, 0)? as usize, u64_at(body, 8)?);
        let (ranges, names) = body[16..].split_at_checked(count.checked_mul(24)?)?;
        if names.iter().filter(|&&byte| byte == 0).count() < count {
            self.damage.get_or_insert("a mapped file's name has no terminator");
        }
        for (range, name) in ranges.chunks(24).zip(names.split(|&byte| byte == 0)) {
            let offset = FileOffset(u64_at(range, 16)?.wrapping_mul(unit));
            self.files.push(Mapping {
                range: ProcessAddress(u64_at(range, 0)?)..ProcessAddress(u64_at(range, 8)?),
                readable: true,
                writable: false,
                executable: false,
                backing: Backing::from_kernel_name(name, None, offset),
            });
        }
        Some(())
    }
}
