//! Finding an assembly's portable PDB, in the assembly or among the process's files.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::DeflateDecoder;
use rustc_hash::FxHashSet;
use unspool_binary::{Binary, Root};
use unspool_target::Memory;

use super::bytes::Reads;
use super::image::PdbLink;
use super::pdb::Pdb;
use crate::side_files::{self, MAX_BYTES};

const MAX_WARNINGS: usize = 16;

pub struct PdbFiles {
    /// `None` is unspool's own view.
    root: Option<Arc<Root>>,
    /// The file that holds the runtime. A single-file program has its PDBs beside that.
    runtime: PathBuf,
    warned: FxHashSet<[u8; 20]>,
}

impl PdbFiles {
    pub fn new(runtime: &Binary) -> Self {
        Self {
            root: runtime.root.clone(),
            runtime: runtime.path.clone(),
            warned: Default::default(),
        }
    }

    /// Most assemblies name a PDB that they do not ship, so one that is missing gets no warning.
    pub fn find(
        &mut self,
        memory: &dyn Memory,
        link: &PdbLink,
        assembly: Option<&Path>,
    ) -> Option<Pdb> {
        let name = link.path.rsplit(['/', '\\']).next()?;
        let beside = |file: &Path| file.with_file_name(name);
        let paths =
            [assembly.map(beside), Some(beside(&self.runtime)), Some(link.path.clone().into())];
        let files = paths.into_iter().flatten().filter(|path| path.is_absolute()).map(|path| {
            (side_files::read(&path, self.root.as_deref()), path.display().to_string())
        });
        let inside =
            link.embedded.map(|place| (embedded(memory, place), format!("the embedded {name}")));
        let mut complaint = None;
        for (file, place) in inside.into_iter().chain(files) {
            match file.and_then(|file| Pdb::parse(&file, &link.id).map_err(io::Error::other)) {
                Ok(pdb) => return Some(pdb),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => complaint = complaint.or(Some((place, error))),
            }
        }
        let (place, error) = complaint?;
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(link.id) {
            tracing::warn!(
                "{} is not used, so its frames have no lines: {error}",
                place.escape_debug()
            );
        }
        None
    }
}

/// Such a PDB is `MPDB`, its size, and a Deflate stream.
pub fn embedded(memory: &dyn Memory, (address, size): (u64, u64)) -> io::Result<Vec<u8>> {
    let length = memory.offset_at(address + 4).ok_or(io::ErrorKind::NotFound)?;
    if length.max(size) > MAX_BYTES {
        return Err(side_files::too_large());
    }
    let packed =
        memory.bytes_at(address + 8, size.saturating_sub(8)).ok_or(io::ErrorKind::NotFound)?;
    let mut file = Vec::new();
    DeflateDecoder::new(&packed[..]).take(length).read_to_end(&mut file).map(|_| file)
}
