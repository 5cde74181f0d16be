//! The files of a core that does not list them, from the dynamic loader's own list.
//!
//! The kernel leaves the list out when it exceeds 4 MB, and QEMU's user mode never writes one.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{self, ProgramHeader64};
use object::read::elf::ProgramHeader;
use unspool_binary::{FileOffset, ProcessAddress};

use crate::auxv::Auxv;
use crate::files::header_at;
use crate::{Backing, FileSearch, Mapping, Memory};

const MAX_PATH: usize = 4096;
const MAX_LIBRARIES: usize = 65536;
const DT_DEBUG: u64 = 21;

type Headers = Vec<ProgramHeader64<LE>>;

/// The mappings of the executable and of each library that can be found.
pub fn mappings_from_loader(memory: &dyn Memory, auxv: &Auxv, search: &FileSearch) -> Vec<Mapping> {
    let mut list = List { memory, search, page_size: auxv.page_size(), mappings: Vec::new() };
    let first = list.add_executable(auxv).and_then(|dynamic| list.first_link(dynamic));
    let mut seen = HashSet::new();
    // A `link_map` has the bias, the name, the dynamic section and the next link.
    let links = std::iter::successors(first, |link| list_pointer(memory, link.plus(24)));
    for link in links.take_while(|&link| seen.insert(link)).take(MAX_LIBRARIES) {
        list.add_library(link);
    }
    list.mappings
}

fn list_pointer(memory: &dyn Memory, address: ProcessAddress) -> Option<ProcessAddress> {
    memory.read_u64(address).filter(|&pointer| pointer != 0).map(ProcessAddress)
}

struct List<'a> {
    memory: &'a dyn Memory,
    search: &'a FileSearch,
    page_size: u64,
    mappings: Vec<Mapping>,
}

impl List<'_> {
    /// Returns the address of its dynamic section.
    fn add_executable(&mut self, auxv: &Auxv) -> Option<ProcessAddress> {
        let name = auxv.address(libc::AT_EXECFN).and_then(|name| self.name_at(name));
        let given = self.search.executable.as_ref();
        let name = name.or_else(|| Some(given?.path.as_os_str().as_bytes().to_vec()))?;
        let base = ProcessAddress(auxv.get(libc::AT_PHDR)? & !(self.page_size - 1));
        let given = given.map(|binary| binary.elf.program_headers().to_vec());
        let headers = self.headers(base, given, &name)?;
        let of_type = |wanted| headers.iter().find(|header| header.p_type(LE) == wanted);
        let bias = base.0.wrapping_sub(of_type(elf::PT_LOAD)?.p_vaddr(LE) & !(self.page_size - 1));
        self.add(&name, bias, &headers);
        Some(ProcessAddress(bias).plus(of_type(elf::PT_DYNAMIC)?.p_vaddr(LE)))
    }

    /// `DT_DEBUG` points to `r_debug`, whose second word starts the list.
    fn first_link(&self, dynamic: ProcessAddress) -> Option<ProcessAddress> {
        let mut entries = (0..256).map(|index| dynamic.plus(index * 16));
        let entry = entries.find(|&entry| self.memory.read_u64(entry) == Some(DT_DEBUG))?;
        list_pointer(self.memory, list_pointer(self.memory, entry.plus(8))?.plus(8))
    }

    fn add_library(&mut self, link: ProcessAddress) -> Option<()> {
        let bias = self.memory.read_u64(link)?;
        // The executable has no name here, and the vDSO has no folder.
        let name = self.name_at(list_pointer(self.memory, link.plus(8))?)?;
        name.contains(&b'/').then_some(())?;
        self.add(&name, bias, &self.headers(ProcessAddress(bias), None, &name)?);
        Some(())
    }

    fn name_at(&self, address: ProcessAddress) -> Option<Vec<u8>> {
        self.memory.read_c_string(address, MAX_PATH)
    }

    fn headers(
        &self,
        base: ProcessAddress,
        given: Option<Headers>,
        name: &[u8],
    ) -> Option<Headers> {
        let in_core = header_at(self.memory, base).map(|elf| elf.program_headers().to_vec());
        let on_disk = || self.search.open(Path::new(OsStr::from_bytes(name))).ok();
        in_core.or(given).or_else(|| Some(on_disk()?.elf.program_headers().to_vec()))
    }

    fn add(&mut self, name: &[u8], bias: u64, headers: &Headers) {
        let page_start = |value: u64| value & !(self.page_size - 1);
        for load in headers.iter().filter(|header| header.p_type(LE) == elf::PT_LOAD) {
            let start = bias.wrapping_add(load.p_vaddr(LE));
            let end = start.saturating_add(load.p_filesz(LE)).saturating_add(self.page_size - 1);
            let offset = FileOffset(page_start(load.p_offset(LE)));
            self.mappings.push(Mapping {
                range: ProcessAddress(page_start(start))..ProcessAddress(page_start(end)),
                readable: true,
                writable: load.p_flags(LE).contains(elf::PF_W),
                executable: load.p_flags(LE).contains(elf::PF_X),
                backing: Backing::File { path: OsStr::from_bytes(name).into(), id: None, offset },
            });
        }
    }
}
