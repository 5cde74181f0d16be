//! The programs and libraries of a process, and whether each was found.

use std::ops::Range;
use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_target::{Missing, Origin, Target, TargetFile};

/// A program or library that a process maps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// Its path as the process saw it.
    pub path: String,
    /// From the start of its first mapping to the end of its last.
    pub range: Range<ProcessAddress>,
    /// Its build ID, in hexadecimal.
    pub build_id: Option<String>,
    /// How it was found and under which path, or why it was not.
    pub found: Result<(Origin, String), Missing>,
    /// Whether it is the process's executable.
    pub is_executable: bool,
    pub(crate) file_index: usize,
    /// The ELF address of its first segment, or zero if the file was not found.
    pub(crate) base: u64,
}

/// The programs and libraries of a process.
#[derive(Debug)]
pub struct Modules(pub Vec<Arc<Module>>);

impl Modules {
    /// Looks for each file that `target` can run code from. Stops nothing.
    pub fn of(target: &Target) -> Self {
        let is_generated = |file: &TargetFile| file.is_memfd() || target.is_assembly(file);
        let files =
            target.programs().filter(|file| target.binary(file).is_ok() || !is_generated(file));
        Self(files.filter_map(|file| Module::of(target, file)).map(Arc::new).collect())
    }

    pub(crate) fn of_file(&self, file: &TargetFile) -> Option<&Arc<Module>> {
        let place = self.0.binary_search_by_key(&file.index, |module| module.file_index).ok()?;
        Some(&self.0[place])
    }
}

impl Module {
    fn of(target: &Target, file: &TargetFile) -> Option<Self> {
        let binary = target.binary(file);
        let (first, last) =
            (target.mappings_of(file).next()?, target.mappings_of(file).next_back()?);
        // A file that could not be checked says nothing about the build that ran.
        let from_file =
            || binary.ok().filter(|_| target.process().is_some())?.elf.build_id().cloned();
        let found = match binary {
            Ok(binary) => Ok((target.origin(file)?, binary.path.to_string_lossy().into_owned())),
            Err(missing) => Err(missing.clone()),
        };
        Some(Self {
            path: file.path.to_string_lossy().into_owned(),
            range: first.range.start..last.range.end,
            build_id: target.build_id(file).or_else(from_file).map(|id| id.to_string()),
            found,
            is_executable: target.executable().is_some_and(|main| main.index == file.index),
            file_index: file.index,
            base: binary.map_or(0, |binary| binary.elf.base().0),
        })
    }

    /// The last part of its path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// One word for whether it was found, as in JSON.
    pub fn status(&self) -> &'static str {
        match self.found {
            Ok((Origin::File, _)) => "found",
            Ok((Origin::UncheckedFile, _)) => "unchecked",
            Ok((Origin::Memory, _)) => "memory",
            Err(Missing::WrongBuild(_)) => "wrong-build",
            Err(Missing::Unreadable(_)) => "missing",
        }
    }

    /// The file that was read for it, if any was.
    pub fn file(&self) -> Option<&str> {
        let (origin, path) = self.found.as_ref().ok()?;
        (*origin != Origin::Memory).then_some(path)
    }

    /// Says what is lost, for a file that a stack runs through. The target reports a wrong build.
    pub(crate) fn warn_if_missing(&self) {
        let (path, id) = (&self.path, self.build_id.as_deref().unwrap_or("unknown"));
        let remedy = if self.is_executable { "--exe" } else { "--sysroot or --debug-dir" };
        match &self.found {
            Err(Missing::Unreadable(cause)) => {
                tracing::warn!("cannot read {path} (build ID {id}): {cause}; try {remedy}");
            }
            Ok((Origin::Memory, _)) if path != "[vdso]" => {
                tracing::warn!("{path} was read from memory, so it may lack names; try {remedy}");
            }
            Ok((Origin::UncheckedFile, _)) if self.build_id.is_none() => {
                tracing::warn!(
                    "the core has no build ID for {path}; if that was rebuilt, its frames are wrong"
                );
            }
            _ => {}
        }
    }
}
