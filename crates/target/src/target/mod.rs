//! A live process and a core file, behind one type.

mod contents;
mod from_core;
mod from_process;
mod sleepers;
mod still;
mod touched;

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use unspool_binary::{Arch, DebugSearch, ProcessAddress, Root};

pub use self::still::Hold;
use crate::auxv::Auxv;
use crate::core_file::Core;
use crate::files::Files;
use crate::live::SavedRegisters;
use crate::{FileSearch, LiveMemory, Mapping, Memory, Process, Signal, TargetFile, Thread};

/// A process to examine, live or in a core. Its [`Memory`] is read on demand.
#[derive(Debug)]
pub struct Target {
    /// Its architecture, which for a core need not be ours.
    pub arch: Arch,
    /// Its process ID.
    pub pid: u32,
    /// Its name, of at most 15 bytes.
    pub name: String,
    /// Its arguments, joined by spaces. A core keeps 80 bytes of them.
    pub command_line: String,
    /// The signal that ended it, which went to the first of its threads.
    pub signal: Option<Signal>,
    threads: Vec<Thread>,
    mappings: Vec<Mapping>,
    files: Files,
    auxv: Auxv,
    search: FileSearch,
    source: Source,
    /// Once this is set, whatever is being read will be thrown away.
    disturbance: Option<Arc<AtomicBool>>,
}

#[derive(Debug)]
enum Source {
    Live {
        process: Process,
        memory: LiveMemory,
        root: Option<Arc<Root>>,
        saved_registers: OnceCell<Option<SavedRegisters>>,
    },
    Core(Core),
}

impl Target {
    /// Its threads. In a core, the one that caused the dump is first.
    pub fn threads(&self) -> &[Thread] {
        &self.threads
    }

    /// Its mappings, in order of address.
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// The mapping that covers `address`.
    pub fn mapping_at(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.place_of(address).map(|place| &self.mappings[place])
    }

    /// Every file that it maps, data too, and its vDSO.
    pub fn files(&self) -> &[TargetFile] {
        &self.files.all
    }

    /// The file that is mapped at `address`.
    pub fn file_at(&self, address: ProcessAddress) -> Option<&TargetFile> {
        Some(&self.files.all[self.files.of_mapping[self.place_of(address)?]?])
    }

    /// The mappings of one of its files, in order of address.
    pub fn mappings_of(&self, file: &TargetFile) -> impl DoubleEndedIterator<Item = &Mapping> {
        file.mappings.iter().map(|&place| &self.mappings[place])
    }

    /// The files that it can run code from.
    pub fn programs(&self) -> impl Iterator<Item = &TargetFile> {
        self.files().iter().filter(|file| self.mappings_of(file).any(|mapping| mapping.executable))
    }

    /// The file that the kernel started.
    pub fn executable(&self) -> Option<&TargetFile> {
        self.file_at(self.auxv.address(libc::AT_ENTRY)?)
    }

    /// The value of an `AT_` key in its auxiliary vector.
    pub fn auxiliary_value(&self, key: u64) -> Option<u64> {
        self.auxv.get(key)
    }

    /// The size of its pages.
    pub fn page_size(&self) -> u64 {
        self.auxv.page_size()
    }

    /// The process, unless this is a core.
    pub fn process(&self) -> Option<Process> {
        match self.source {
            Source::Live { process, .. } => Some(process),
            Source::Core(_) => None,
        }
    }

    /// The top of its file system, unless this is a core.
    pub fn root(&self) -> Option<&Arc<Root>> {
        match &self.source {
            Source::Live { root, .. } => root.as_ref(),
            Source::Core(_) => None,
        }
    }

    /// Where its debug files are looked for.
    pub fn debug_search(&self) -> &Arc<DebugSearch> {
        &self.search.debug
    }

    fn is_disturbed(&self) -> bool {
        self.disturbance.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    fn place_of(&self, address: ProcessAddress) -> Option<usize> {
        let place = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        self.mappings.get(place)?.range.contains(&address).then_some(place)
    }

    fn set_mappings(&mut self, mappings: Vec<Mapping>) {
        self.files.assign(&mappings, self.source.memory());
        self.mappings = mappings;
    }
}

impl Source {
    /// The memory that the process or the core itself gives, without help from files.
    fn memory(&self) -> &dyn Memory {
        match self {
            Self::Live { memory, .. } => memory,
            Self::Core(core) => core,
        }
    }
}

impl Memory for Target {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        match &self.source {
            Source::Live { .. } if self.is_disturbed() => None,
            Source::Live { memory, .. } => memory.read(address, buffer),
            Source::Core(core) => {
                core.read_with(address, buffer, |address, rest| self.read_file(address, rest))
            }
        }
    }
}
