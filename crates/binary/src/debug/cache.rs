//! A bounded folder of downloads. Every failure here only costs a later download.

use std::fs::{self, DirBuilder, File, FileTimes};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::time::SystemTime;

use tempfile::NamedTempFile;

use crate::Root;

/// Each entry counts as at least a block, so that empty ones are bounded too.
const BLOCK: u64 = 4096;

#[derive(Debug)]
pub(super) struct Cache {
    pub folder: PathBuf,
    pub max_bytes: u64,
}

impl Cache {
    pub fn open(&self, name: &str) -> Option<File> {
        let file = Root::new(&self.folder).ok()?.open(name).ok()?;
        // Use is marked in the access time: a new modification time means new contents.
        let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
        Some(file)
    }

    /// An empty file that [`Self::keep`] turns into an entry.
    pub fn draft(&self) -> Option<NamedTempFile> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder).ok()?;
        NamedTempFile::new_in(&self.folder).ok()
    }

    pub fn keep(&self, draft: NamedTempFile, name: &str) {
        if draft.persist(self.folder.join(name)).is_ok() {
            self.trim(name);
        }
    }

    /// Removes the entries used longest ago until the rest fit. The `newest` goes last.
    fn trim(&self, newest: &str) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut entries: Vec<_> = entries
            .filter_map(|entry| Some((entry.metadata().ok()?, entry)))
            .map(|(file, entry)| {
                let rank = (entry.file_name() == newest, file.atime(), file.atime_nsec());
                (rank, file.len().max(BLOCK), entry.path())
            })
            .collect();
        entries.sort_unstable_by(|a, b| b.cmp(a));
        let mut total = 0u64;
        for (_, size, path) in entries {
            match total.saturating_add(size) {
                sum if sum <= self.max_bytes => total = sum,
                _ => drop(fs::remove_file(path)),
            }
        }
    }
}
