//! What a program allocates with, and so how its allocations can be seen.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::LittleEndian as LE;
use object::elf::{PT_INTERP, STB_LOCAL, STT_FUNC};
use unspool_binary::{Arch, BuildId, Elf, FileOffset, Root};
use unspool_sample::Call;
use unspool_target::{Backing, Mapping, Process, open_mapped_file};

use crate::shim;

/// A return probe would end a program whose `operator new` throws, so those are not here.
const FUNCTIONS: [(&str, Call); 16] = [
    ("malloc", Call::Malloc),
    ("valloc", Call::Malloc),
    ("pvalloc", Call::Malloc),
    ("mallocx", Call::Malloc),
    ("calloc", Call::Calloc),
    ("realloc", Call::Realloc),
    ("rallocx", Call::Realloc),
    ("memalign", Call::Memalign),
    ("aligned_alloc", Call::Memalign),
    ("posix_memalign", Call::PosixMemalign),
    ("free", Call::Free),
    ("dallocx", Call::Free),
    ("sdallocx", Call::Free),
    ("mmap", Call::Mmap),
    ("munmap", Call::Munmap),
    ("mremap", Call::Mremap),
];

/// A file that defines `malloc`.
pub struct Allocator {
    pub file: File,
    pub likeness: Likeness,
    pub functions: Vec<(Call, FileOffset)>,
}

/// Tells a file from others, however it was opened.
#[derive(Clone, PartialEq, Eq)]
pub struct Likeness(usize, Option<BuildId>);

impl Likeness {
    pub fn of(elf: &Elf) -> Self {
        Self(elf.bytes().len(), elf.build_id().cloned())
    }
}

/// Whether the shim was in front of the allocator of a program that had mapped these `files`.
pub fn was_behind_shim(files: &[&Elf]) -> bool {
    // A C library that can be run looks like a program too.
    let has_own_allocator = |elf: &&Elf| {
        let defines = |name| elf.dynamic_symbols().find(name).is_some();
        elf.is_program() && defines("malloc") && !defines("__libc_start_main")
    };
    files.iter().any(|elf| elf.has_section(".unspool_interval"))
        && !files.iter().any(has_own_allocator)
}

/// What has been found out about one program.
#[derive(Default)]
pub struct Findings {
    /// The allocators that the shim is not in front of.
    pub allocators: Vec<Allocator>,
    /// Whether one of those is in the executable itself.
    pub has_own_allocator: bool,
    /// What the recording cannot show, as the rest of a sentence that starts with the program's name.
    pub remarks: Vec<&'static str>,
}

const GO: &str = "is a Go program, whose heap is not malloc's; use Go's heap profile from runtime/pprof, \
                  which `unspool report` reads";
pub const JAVA: &str = "runs a JVM, whose heap is not malloc's; for Java's objects, use Flight Recorder or \
                        `jcmd PID GC.class_histogram`";
const STRIPPED: &str = "is static and has no symbol for malloc, so its allocations are missing; \
                        record a build that is not stripped";
const OPERATORS: &str = "has an allocator with its own operator new, whose blocks are missing; they are \
                         seen if it is a shared library and unspool starts the program";
const PYTHON: &str = "is a Python that unspool did not start, so its small objects show only as the \
                      arenas that hold them";

impl Findings {
    /// For the executable that `command` will run. It loads the shim, if it loads anything.
    pub fn of_command(command: &Command) -> Self {
        let mut findings = Self::default();
        if let Some(file) =
            find_executable(command.get_program().as_ref()).and_then(|it| Root::open_own(it).ok())
        {
            findings.add_executable(file);
        }
        findings
    }

    /// For a running process. There are none yet while it is loading its libraries.
    pub fn of_process(pid: u32, is_launched: bool) -> Option<Self> {
        let (process, mut findings) = (Process::new(pid), Self::default());
        let mut code = process.mappings().unwrap_or_default();
        code.retain(|mapping| mapping.executable && !file_name(mapping).is_empty());
        code.dedup_by(|a, b| file_name(a) == file_name(b));
        let Ok(executable) = Root::open_own(format!("/proc/{pid}/exe")) else {
            return Some(findings);
        };
        let is_dynamic = findings.add_executable(executable);
        let has = |start: &str| code.iter().any(|mapping| file_name(mapping).starts_with(start));
        findings.remarks.extend(has("libjvm.so").then_some(JAVA));
        if findings.has_own_allocator || !is_dynamic || (is_launched && has(shim::NAME)) {
            return Some(findings);
        }
        findings.remarks.extend((has("libpython3") || has("python3")).then_some(PYTHON));
        let root = process.root().ok();
        // glibc's loader has a small malloc of its own, and musl's loader is its C library.
        let is_other = |mapping: &&Mapping| {
            !["ld-linux", "ld-2.", shim::NAME]
                .iter()
                .any(|start| file_name(mapping).starts_with(start))
        };
        for mapping in code.iter().filter(is_other) {
            if let Ok(file) = open_mapped_file(pid, pid, mapping, root.as_ref()) {
                findings.add_file(file, |elf| elf.dynamic_symbols().find("malloc").is_some());
            }
        }
        // Another allocator maps memory for calls that are not probed, and then cuts blocks from it.
        if findings.allocators.len() > 1 {
            findings
                .allocators
                .iter_mut()
                .for_each(|it| it.functions.retain(|function| function.0 < Call::Mmap));
        }
        (!findings.allocators.is_empty()).then_some(findings)
    }

    /// Returns whether it loads libraries.
    fn add_executable(&mut self, file: File) -> bool {
        let Some(elf) = parse(&file) else { return false };
        // A loader that is run by name has no interpreter either.
        let is_dynamic =
            elf.program_headers().iter().any(|header| header.p_type.get(LE) == PT_INTERP)
                || elf.dynamic_symbols().find("_dl_debug_state").is_some();
        let symbols = if is_dynamic { elf.dynamic_symbols() } else { elf.symbols() };
        self.has_own_allocator = symbols.find("malloc").is_some();
        if elf.has_section(".go.buildinfo") {
            self.remarks.push(GO);
        } else if !is_dynamic && elf.symbols().is_empty() {
            self.remarks.push(STRIPPED);
        }
        let is_allocator = self.has_own_allocator;
        self.add_file(file, |_| is_allocator);
        is_dynamic
    }

    fn add_file(&mut self, file: File, is_allocator: impl Fn(&Elf) -> bool) {
        let Some(elf) = parse(&file).filter(is_allocator) else { return };
        let mut functions = Vec::new();
        let (mut has_operators, mut has_cxx_library) = (false, false);
        for symbol in elf.dynamic_symbols().defined().chain(elf.symbols().defined()) {
            let (name, entry) = (symbol.name(), symbol.entry());
            has_operators |= name == b"_Znwm";
            has_cxx_library |= name == b"_ZSt15get_new_handlerv" && entry.st_bind() != STB_LOCAL;
            let listed =
                FUNCTIONS.iter().find(|function| function.0.as_bytes() == name).map(|it| it.1);
            let is_delete = (name.starts_with(b"_ZdlPv") || name.starts_with(b"_ZdaPv"))
                && !name.contains(&b'.');
            let call =
                listed.or(is_delete.then_some(Call::Free)).filter(|_| entry.st_type() == STT_FUNC);
            functions.extend(call.zip(elf.offset_of(symbol.address())));
        }
        // A static program has C++'s own operators, which call malloc.
        if has_operators && !has_cxx_library {
            self.remarks.push(OPERATORS);
        }
        functions.sort_by_key(|function| function.1);
        functions.dedup_by_key(|function| function.1);
        self.allocators.push(Allocator { file, likeness: Likeness::of(&elf), functions });
    }
}

fn parse(file: &File) -> Option<Elf> {
    Elf::from_file(file.try_clone().ok()?).ok().filter(|elf| elf.arch() == Arch::HOST)
}

fn file_name(mapping: &Mapping) -> &str {
    match &mapping.backing {
        Backing::File { path, .. } => {
            path.file_name().and_then(|name| name.to_str()).unwrap_or("?")
        }
        _ => "",
    }
}

fn find_executable(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return Some(program.into());
    }
    let can_run = |path: &PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(can_run)
}
