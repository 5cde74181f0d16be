//! A program or a library that has an allocator in it. Stripping removes the names of an
//! allocator's variables, so they are found by their shape, in this file's data.

use memchr::memmem;
use object::LittleEndian as LE;
use object::read::elf::SectionHeader;
use unspool_binary::{ProcessAddress, Symbol};
use unspool_target::{Target, TargetFile};

use super::Walk;
use crate::ranges::{Span, data_of, touched};
use crate::reader::file_name;
use crate::usage::ProblemKind;

pub struct Carrier {
    pub name: String,
    /// Its variables.
    pub data: Vec<Span>,
    /// Whether its name says that it is the allocator's own library.
    is_library: bool,
}

impl Carrier {
    /// The files whose names start like one of `libraries`, or whose constants have one of `marks`.
    pub fn all(target: &Target, libraries: &[&str], marks: &[&[u8]]) -> Vec<Self> {
        let carrier =
            |file| {
                let name = file_name(file);
                let is_library = libraries.iter().any(|start| name.starts_with(start));
                (is_library || marks.iter().any(|mark| has_mark(target, file, mark))).then(|| {
                    Self { name: name.to_owned(), data: data_of(target, file), is_library }
                })
            };
        target.programs().filter_map(carrier).collect()
    }

    pub fn file<'a>(&self, target: &'a Target) -> Option<&'a TargetFile> {
        target.file_at(ProcessAddress(self.data.first()?.start))
    }

    pub fn has_mark(&self, target: &Target, mark: &[u8]) -> bool {
        self.file(target).is_some_and(|file| has_mark(target, file, mark))
    }

    /// Calls `see` with the address and the value of each word of its data that is not zero.
    pub fn scan(&self, walk: &mut Walk, mut see: impl FnMut(u64, u64)) {
        for part in self.data.iter().flat_map(|span| touched(walk.target, span)) {
            walk.window.scan(&part, |at, word| {
                if word != 0 {
                    see(at, word);
                }
            });
        }
    }

    /// The address and the value of each word of its data that points to memory without a file.
    pub fn pointers(&self, walk: &mut Walk) -> Vec<(u64, u64)> {
        let (reader, mut found) = (walk.reader, Vec::new());
        self.scan(walk, |at, word| {
            if word.is_multiple_of(8)
                && reader.mapping(word).is_some_and(|mapping| mapping.file_offset().is_none())
            {
                found.push((at, word));
            }
        });
        found
    }

    /// Warns of each thread that is running the allocator's code. In a program that has it linked
    /// in, those are the functions whose names contain one of `parts`.
    pub fn report_threads_inside(&self, walk: &mut Walk, parts: &[&str]) {
        let is_part = |name: &str| parts.iter().any(|part| name.contains(part));
        if let Some(file) = self.file(walk.target) {
            threads_inside(walk, file, |name| self.is_library || name.is_some_and(is_part));
        }
    }
}

/// The constants of `file`, or all of it if it has no sections.
pub fn constants<'a>(target: &Target, file: &'a TargetFile) -> &'a [u8] {
    let Ok(binary) = target.binary(file) else { return &[] };
    let (bytes, sections) = (binary.elf.bytes(), binary.elf.section_headers());
    let section = sections.section_by_name(LE, b".rodata");
    section.and_then(|(_, section)| section.data(LE, bytes).ok()).unwrap_or(bytes)
}

fn has_mark(target: &Target, file: &TargetFile, mark: &[u8]) -> bool {
    memmem::find(constants(target, file), mark).is_some()
}

/// Warns of each thread whose next instruction is in `file`, in a function whose name `is_inside`.
/// A thread's cache takes no lock, so nothing else shows that a change is under way.
pub fn threads_inside(
    walk: &mut Walk,
    file: &TargetFile,
    is_inside: impl Fn(Option<&str>) -> bool,
) {
    let target = walk.target;
    let function = |pc: ProcessAddress| {
        let elf = &target.binary(file).ok()?.elf;
        let pc = pc.0.wrapping_sub(target.load_bias(file)?);
        // A stripped library names only what it exports. Private functions precede their callers.
        let symbols = elf.symbols().defined().chain(elf.dynamic_symbols().defined());
        let ahead = symbols.filter(|s| s.size() > 0 && s.address().0.saturating_add(s.size()) > pc);
        str::from_utf8(ahead.min_by_key(Symbol::address)?.name()).ok()
    };
    for thread in target.threads().iter().filter(|thread| thread.system_call.is_none()) {
        if let Some(pc) = thread.registers.as_ref().map(|registers| registers.pc)
            && target.file_at(pc).is_some_and(|own| own.index == file.index)
            && is_inside(function(pc))
        {
            let tid = thread.tid;
            let message = format!("thread {tid} was inside malloc; a few blocks may be wrong");
            walk.problems.push(ProblemKind::InsideMalloc.anywhere(message));
        }
    }
}
