//! The executables and libraries of a profile, each only if it is the build that was profiled.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use unspool_binary::{Binary, BuildId, DebugSearch, ElfAddress, FileOffset};
use unspool_profile::{Module, ModuleId, Profile};
use unspool_symbols::FileSymbols;

pub struct Programs<'a> {
    profile: &'a Profile,
    search: &'a Arc<DebugSearch>,
    known: FxHashMap<ModuleId, Result<Program, String>>,
}

pub struct Program {
    pub symbols: FileSymbols,
    /// When it was written, if it is still where it ran.
    pub modified: Option<SystemTime>,
    by_file_offset: bool,
    /// The code of each symbol, and of each unwind entry, in order of address.
    ranges: Option<[Vec<Range<ElfAddress>>; 2]>,
}

impl<'a> Programs<'a> {
    pub fn new(profile: &'a Profile, search: &'a Arc<DebugSearch>) -> Self {
        Self { profile, search, known: FxHashMap::default() }
    }

    /// The program, or a sentence that says why not.
    pub fn get(&mut self, id: ModuleId) -> Result<&mut Program, String> {
        let Self { profile, search, known } = self;
        let open = || Program::open(profile.module(id), profile.start, search);
        known.entry(id).or_insert_with(open).as_mut().map_err(|why| why.clone())
    }
}

impl Program {
    fn open(
        module: &Module,
        recorded: Option<SystemTime>,
        search: &Arc<DebugSearch>,
    ) -> Result<Self, String> {
        let path = Path::new(&module.path);
        let modified = path.metadata().and_then(|found| found.modified()).ok();
        let binary = match module.build_id.as_deref().and_then(BuildId::from_hex) {
            Some(id) => {
                let vdso = unspool_target::own_vdso().filter(|elf| elf.build_id() == Some(&id));
                let vdso = vdso.map(|elf| Binary { elf, path: path.into(), root: None });
                vdso.or_else(|| search.same_build(path, &id)).ok_or_else(|| {
                    format!("{} is missing or was rebuilt. --debug-dir names a folder with the build {id}.", module.path)
                })
            }
            None => {
                let is_older =
                    modified.zip(recorded).is_some_and(|(own, recorded)| own <= recorded);
                Binary::open(path, None).ok().filter(|_| is_older).ok_or_else(|| {
                    format!("{} has no build ID, and is missing or may have been rebuilt since the recording.", module.path)
                })
            }
        }?;
        let modified = modified.filter(|_| binary.root.is_none() && binary.path == path);
        let symbols = FileSymbols::new(binary, search.clone());
        Ok(Self { symbols, modified, by_file_offset: module.by_file_offset, ranges: None })
    }

    /// The ELF address for one that a frame of the profile gives.
    pub fn elf_address(&self, address: u64) -> Option<ElfAddress> {
        match self.by_file_offset {
            true => self.symbols.binary().elf.address_of(FileOffset(address)),
            false => Some(ElfAddress(address)),
        }
    }

    pub fn checksum(&mut self, address: u64, source: &Path) -> Option<[u8; 16]> {
        let address = self.elf_address(address)?;
        self.symbols.checksum(address, source)
    }

    /// The code of the function that `address` lies in, or of one part of it such as `.cold`.
    pub fn function_at(&mut self, address: ElfAddress) -> Option<Range<ElfAddress>> {
        let symbols = &mut self.symbols;
        let all = self.ranges.get_or_insert_with(|| {
            [symbols.functions().into_iter().map(|it| it.range).collect(), symbols.unwind_entries()]
        });
        all.iter().find_map(|ranges| {
            let before = &ranges[..ranges.partition_point(|range| range.start <= address)];
            before.last().filter(|range| range.contains(&address)).cloned()
        })
    }
}
