//! Naming frames after the recording, from files that have the same build ID.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use unspool_binary::{BuildId, DebugSearch, ElfAddress, FileOffset};
use unspool_profile::{Module, Profile, SourceFrame};
use unspool_symbols::FileSymbols;

pub struct Names {
    search: Arc<DebugSearch>,
    files: HashMap<Module, Option<FileSymbols>>,
}

impl Names {
    pub fn new(search: Arc<DebugSearch>) -> Self {
        Self { search, files: HashMap::new() }
    }

    /// Unless a place to look was given, a profile that has names reads the same on every machine.
    pub fn fill_in(&mut self, profile: &mut Profile) {
        let DebugSearch { debuginfod, sysroot, debug_dirs } = &*self.search;
        let is_asked = debuginfod.has_servers() || sysroot.is_some() || !debug_dirs.is_empty();
        if profile.awaits_names {
            let base_of = |module: &Module| {
                let id = BuildId::from_hex(module.build_id.as_deref()?)?;
                Some(self.search.same_build(Path::new(&module.path), &id)?.elf.base().0)
            };
            profile.rebase(|module| base_of(module).unwrap_or(0));
        } else if !is_asked {
            return;
        }
        profile.name_frames(|module, address| self.lookup(module, address).unwrap_or_default());
    }

    fn lookup(&mut self, module: &Module, address: u64) -> Option<Vec<SourceFrame>> {
        let file = self.files.entry(module.clone()).or_insert_with(|| open(module, &self.search));
        let file = file.as_mut()?;
        let elf_address = match module.by_file_offset {
            true => file.binary().elf.address_of(FileOffset(address))?,
            false => ElfAddress(address),
        };
        let frames = file.lookup(elf_address).into_iter().rev().map(|frame| SourceFrame {
            function: frame.function.as_deref().map(str::to_owned),
            file: frame.file.as_deref().map(str::to_owned),
            line: frame.line,
            definition: (frame.defined_in.as_deref().map(str::to_owned), frame.first_line),
        });
        let mut frames: Vec<_> = frames.collect();
        frames.resize(frames.len().max(1), SourceFrame::default());
        if frames[0].function.is_none()
            && let Some(start) = file.function_start(elf_address)
        {
            let start = address.wrapping_sub(elf_address.offset_from(start)?);
            frames[0].function = Some(Module::stand_in(&module.path, start));
        }
        Some(frames)
    }
}

fn open(module: &Module, search: &Arc<DebugSearch>) -> Option<FileSymbols> {
    let path = &module.path;
    let id = module.build_id.as_deref().and_then(BuildId::from_hex);
    let found = id.as_ref().and_then(|id| search.same_build(Path::new(path), id));
    match (&found, id) {
        // Such as `[vdso]`, for which nobody keeps a file.
        _ if path.starts_with('[') => {}
        (None, Some(id)) => tracing::warn!("found no file for {path} with the build ID {id}"),
        (None, None) => {
            tracing::warn!("{path} has no build ID, so no file can be trusted to name its frames")
        }
        (Some(_), _) => {}
    }
    Some(FileSymbols::new(found?, search.clone()))
}
