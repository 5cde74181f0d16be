//! The files that a target maps: which mappings belong to each, and where its contents are.

mod image;
mod search;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use unspool_binary::{Binary, BuildId, FileOffset};

pub(crate) use self::image::{header_at, image_in_memory};
pub use self::search::FileSearch;
pub(crate) use self::search::Wanted;
use crate::{Backing, FileId, Mapping, Memory};

/// A file that a target maps, or its vDSO. [`Target::binary`](crate::Target::binary) opens it.
#[derive(Debug)]
pub struct TargetFile {
    /// Its place in [`Target::files`](crate::Target::files), which never changes.
    pub index: usize,
    /// Its path as the process saw it, or `[vdso]`.
    pub path: PathBuf,
    /// Its mappings, as places in the target's list.
    pub(crate) mappings: Vec<usize>,
    pub(crate) binary: OnceLock<Result<(Binary, Origin), Missing>>,
    /// The file, if it is no program but a core left some of it out.
    pub(crate) data: OnceLock<Option<File>>,
}

impl TargetFile {
    /// Whether it is memory with a name, as JIT compilers use to map their code twice.
    pub fn is_memfd(&self) -> bool {
        self.path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
    }
}

/// Where the contents of a mapped file came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A file that is known to be the one, by its inode or its build ID.
    File,
    /// A file that nothing speaks against, although the core has no build ID to check it by.
    UncheckedFile,
    /// The process's own memory, which has no symbols but the dynamic ones.
    Memory,
}

/// Why the contents of a mapped file cannot be had.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Missing {
    /// It cannot be opened as a program or library, for the reason given.
    #[error("{0}")]
    Unreadable(String),
    /// The only file found, at this path, is not what the process ran.
    #[error("{} is a different build", .0.display())]
    WrongBuild(PathBuf),
}

/// A path names two files if a library was upgraded and loaded again. A live process tells them
/// apart by inode, and a core by build ID.
type Identity = (PathBuf, Option<FileId>, Option<BuildId>);

#[derive(Debug, Default)]
pub(crate) struct Files {
    pub all: Vec<TargetFile>,
    /// For each mapping, its file's place in `all`.
    pub of_mapping: Vec<Option<usize>>,
    known: HashMap<Identity, usize>,
}

impl Files {
    /// Assigns `mappings` to files. Those seen before keep their place and their contents.
    pub fn assign(&mut self, mappings: &[Mapping], memory: &dyn Memory) {
        self.all.iter_mut().for_each(|file| file.mappings.clear());
        self.of_mapping = vec![None; mappings.len()];
        let mut latest_build: HashMap<&Path, Option<BuildId>> = HashMap::new();
        for (place, mapping) in mappings.iter().enumerate() {
            let identity: Identity = match &mapping.backing {
                Backing::Anonymous => continue,
                Backing::Vdso => ("[vdso]".into(), None, None),
                Backing::File { path, id: Some(id), .. } => (path.clone(), Some(*id), None),
                Backing::File { path, id: None, offset } => {
                    let build = latest_build.entry(path).or_default();
                    if *offset == FileOffset(0)
                        && let Some(header) = header_at(memory, mapping.range.start)
                    {
                        *build = header.build_id().cloned();
                    }
                    (path.clone(), None, build.clone())
                }
            };
            let index = *self.known.entry(identity).or_insert_with_key(|(path, ..)| {
                let (index, path, mappings) = (self.all.len(), path.clone(), Vec::new());
                let (binary, data) = (OnceLock::new(), OnceLock::new());
                self.all.push(TargetFile { index, path, mappings, binary, data });
                index
            });
            self.all[index].mappings.push(place);
            self.of_mapping[place] = Some(index);
        }
    }
}
