//! A second place for a result that cannot be had again, when its own place fails.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use unspool_caller::as_caller;

use super::{Destination, OutputError};

/// The folders that this process has made, so that the many files of `count` share one.
static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

impl OutputError {
    /// Saves what could not be written in a private folder, as `name`. The result says where.
    pub fn rescue(
        self,
        name: impl AsRef<OsStr>,
        mut contents: impl FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> Self {
        let mut parents = parents();
        match parents.find_map(|parent| save_under(&parent, name.as_ref(), &mut contents).ok()) {
            Some(path) => Self::Rescued(self.into(), path),
            None => Self::Lost(self.into()),
        }
    }
}

/// The places to try. They are often on several file systems, and the last one is in memory.
fn parents() -> impl Iterator<Item = PathBuf> {
    let chosen = env::var_os("TMPDIR").and_then(|folder| std::path::absolute(folder).ok());
    let usual = ["/var/tmp", "/tmp"].map(PathBuf::from);
    chosen.into_iter().chain(usual).chain(unspool_caller::home()).chain(["/dev/shm".into()])
}

fn save_under(
    parent: &Path,
    name: &OsStr,
    mut contents: impl FnMut(&mut dyn Write) -> io::Result<()>,
) -> io::Result<PathBuf> {
    let mut folders = FOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
    let mut save_in = |folder: &Path| {
        let path = folder.join(name);
        let saved = Destination::of(&path).and_then(|file| file.write(&mut contents));
        saved.map(|()| path).map_err(io::Error::other)
    };
    as_caller(|| {
        let has_room = |folder: &&PathBuf| {
            folder.parent() == Some(parent)
                && folder.is_dir()
                && fs::symlink_metadata(folder.join(name)).is_err()
        };
        if let Some(folder) = folders.iter().find(has_room) {
            return save_in(folder);
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix("unspool-rescued-").permissions(Permissions::from_mode(0o700));
        let folder = builder.tempdir_in(parent)?;
        let path = save_in(folder.path())?;
        folders.push(folder.keep());
        Ok(path)
    })
}
