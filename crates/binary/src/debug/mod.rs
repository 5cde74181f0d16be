//! Finding what was stripped from a file, or the file itself, on disk and on debuginfod servers.

mod cache;
mod debuginfod;
mod download;
mod mini;
mod nvidia;
mod search;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use debuginfod::Debuginfod;
pub use search::DebugSearch;

use crate::{Elf, Error, Root};

/// An ELF file and the place where it lies, from which its links to other files are followed.
#[derive(Clone, Debug)]
pub struct Binary {
    /// The contents.
    pub elf: Arc<Elf>,
    /// Its path below `root`, or a name such as `[vdso]`.
    pub path: PathBuf,
    /// The view that `path` belongs to. `None` is unspool's own.
    pub root: Option<Arc<Root>>,
}

impl Binary {
    /// Opens `path` below `root`, or in unspool's own view.
    pub fn open(path: impl AsRef<Path>, root: Option<&Arc<Root>>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = root.map_or_else(|| Root::open_own(path), |root| root.open(path))?;
        Ok(Self { elf: Arc::new(Elf::from_file(file)?), path: path.into(), root: root.cloned() })
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }
}
