//! A library that one command loads from a temporary folder.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use tempfile::TempDir;
use unspool_caller::as_caller;

/// It is removed when dropped. Probes on it fire for no other process.
pub struct PrivateCopy {
    /// Its absolute path.
    pub path: PathBuf,
    folder: Option<TempDir>,
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        let _ = as_caller(|| self.folder.take().map_or(Ok(()), TempDir::close));
    }
}

impl PrivateCopy {
    /// Writes `bytes` as `name`, in the first temporary folder whose files can be run and for whose
    /// path `accept` succeeds.
    pub fn new<T>(
        name: &str,
        bytes: &[u8],
        accept: impl Fn(&Path) -> io::Result<T>,
    ) -> io::Result<(Self, T)> {
        let try_in = |parent: &Path| {
            let copy = Self::new_in(parent, name, bytes)?;
            accept(&copy.path).map(|accepted| (copy, accepted))
        };
        try_in(&std::env::temp_dir()).or_else(|error| {
            let others = ["/tmp", "/var/tmp", "/dev/shm", "/run"];
            others.iter().find_map(|parent| try_in(parent.as_ref()).ok()).ok_or(error)
        })
    }

    /// Leaves it in place, for processes that outlive unspool.
    pub fn keep(mut self) {
        drop(self.folder.take().map(TempDir::keep));
    }

    fn new_in(parent: &Path, name: &str, bytes: &[u8]) -> io::Result<Self> {
        if rustix::fs::statvfs(parent)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other(format!("{} is mounted noexec", parent.display())));
        }
        as_caller(|| {
            let folder = TempDir::with_prefix_in("unspool-", parent)?;
            // A command can change its user.
            fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
            let path = fs::canonicalize(folder.path())?.join(name);
            fs::write(&path, bytes)?;
            fs::set_permissions(&path, Permissions::from_mode(0o755))?;
            Ok(Self { path, folder: Some(folder) })
        })
    }
}
