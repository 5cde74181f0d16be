//! The files that a process maps, and the runtimes in each.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_binary::{Binary, DebugSearch};
use unspool_target::Target;
use unspool_unwind::{AddressSpace, Code, Contents, Module};

use crate::{Build, RUNTIMES};

/// The runtimes in one file, by their numbers.
type Builds = Vec<(u8, Box<dyn Build>)>;

/// The module for `binary`, with what its runtimes know of it. See [`Module::new`] for `search`.
pub fn module(binary: Binary, search: Option<Arc<DebugSearch>>) -> Arc<Module> {
    let (module, mut builds) = (Module::new(binary, search), Builds::new());
    let mut rows: Vec<_> = (0..).zip(RUNTIMES).collect();
    rows.sort_by_key(|(_, (_, runtime))| runtime.within.is_some());
    for (number, (_, runtime)) in rows {
        if runtime.within.is_none_or(|outer| builds.iter().any(|(found, _)| *found == outer)) {
            builds.extend((runtime.recognize)(&module).map(|build| (number, build)));
        }
    }
    Arc::new(module.with_attachment(builds))
}

fn builds(module: &Module) -> &[(u8, Box<dyn Build>)] {
    module.attachment::<Builds>().map_or(&[], Vec::as_slice)
}

/// A runtime in a file that a process has loaded.
pub struct Loaded<'a> {
    pub runtime: u8,
    pub build: &'a dyn Build,
    pub module: &'a Arc<Module>,
    pub bias: u64,
}

/// Each runtime in `space`, once for each place at which its file is loaded.
pub fn loaded(space: &AddressSpace) -> Vec<Loaded<'_>> {
    let mut found: Vec<Loaded<'_>> = Vec::new();
    for region in space.regions() {
        let Code::File { module, bias } = &region.code else { continue };
        if !found.iter().any(|known| (known.module.id(), known.bias) == (module.id(), *bias)) {
            for (runtime, build) in builds(module) {
                found.push(Loaded { runtime: *runtime, build: &**build, module, bias: *bias });
            }
        }
    }
    found
}

/// Where the program in `space` keeps the labels that it gives its work.
pub fn label_place(space: &AddressSpace) -> Option<crate::LabelPlace> {
    loaded(space).iter().find_map(|it| it.build.label_place())
}

/// The modules of one live process or core, by each file's index in it.
#[derive(Default)]
pub struct TargetFiles(FxHashMap<usize, Arc<Module>>);

impl TargetFiles {
    /// The code that `target` has mapped now.
    pub fn space_of(&mut self, target: &Target) -> AddressSpace {
        let mut space = AddressSpace::new(target.arch);
        for mapping in target.mappings() {
            let file = target.file_at(mapping.range.start);
            // A core from .NET's `createdump` does not say which parts of an assembly are code.
            let is_assembly_in_core = |file| target.process().is_none() && target.is_assembly(file);
            if !mapping.executable && !file.is_some_and(is_assembly_in_core) {
                continue;
            }
            let contents = match file.map(|file| (file, target.binary(file))) {
                Some((file, Ok(binary))) => {
                    let new = || module(binary.clone(), Some(search_of(target)));
                    Contents::Module(self.0.entry(file.index).or_insert_with(new).clone())
                }
                Some((file, Err(_))) if target.is_assembly(file) => Contents::Generated,
                Some((file, Err(_))) => Contents::of_unreadable(&file.path),
                None => Contents::Generated,
            };
            space.map(mapping, contents, 0);
        }
        space
    }
}

/// Where debug files are looked for while `target` may be held.
pub fn search_of(target: &Target) -> Arc<DebugSearch> {
    match target.process() {
        // No thread is kept waiting for a server.
        Some(_) => Arc::new(target.debug_search().without_servers()),
        None => target.debug_search().clone(),
    }
}
