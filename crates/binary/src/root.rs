//! Opening files as another process sees them.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::patience::{self, Place};

const LOOK_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The top of a file system as some process sees it: `/`, a container's root or a sysroot.
///
/// Whoever owns that process controls what lies below, so no path or symbolic link leads out of
/// it, and only regular files are opened.
#[derive(Clone, Debug)]
pub struct Root(Arc<OwnedFd>);

impl Root {
    /// Holds `folder` open, so that it stays usable after its process has exited.
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        let open =
            |path: &Path| Ok(rustix::fs::open(path, LOOK_ONLY | OFlags::DIRECTORY, Mode::empty())?);
        Ok(Self(Arc::new(look_up(None, folder.as_ref(), open)?)))
    }

    /// Opens the regular file at `path` below this root, for reading.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.open_with(path.as_ref(), OFlags::empty(), ResolveFlags::NO_MAGICLINKS)
    }

    /// Like [`Self::open`], but the file itself may not be a symbolic link.
    pub fn open_unless_link(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.open_with(path.as_ref(), OFlags::NOFOLLOW, ResolveFlags::NO_MAGICLINKS)
    }

    /// Like [`Self::open`], for a path that the kernel gave, and which therefore had no links.
    pub fn open_resolved(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.open_with(path.as_ref(), OFlags::empty(), ResolveFlags::NO_SYMLINKS)
    }

    /// Where it lies in unspool's own view. The root of another mount namespace gives `/`.
    pub fn path(&self) -> io::Result<PathBuf> {
        std::fs::read_link(format!("/proc/self/fd/{}", self.0.as_raw_fd()))
    }

    fn open_with(&self, path: &Path, flags: OFlags, links: ResolveFlags) -> io::Result<File> {
        let (flags, resolve) = (LOOK_ONLY | flags, ResolveFlags::IN_ROOT | links);
        let root = self.0.clone();
        look_up(Some(self), path, move |path| {
            let find = || rustix::fs::openat2(&root, path, flags, Mode::empty(), resolve);
            // The kernel asks for a retry when a rename races with a `..` in the path.
            let found = (0..8).map(|_| find()).find(|result| !matches!(result, Err(Errno::AGAIN)));
            reopen_regular(&found.unwrap_or(Err(Errno::AGAIN))?)
        })
    }

    /// Opens a regular file in unspool's own view. Links are followed, those in `/proc` too.
    pub fn open_own(path: impl AsRef<Path>) -> io::Result<File> {
        let open = |path: &Path| reopen_regular(&rustix::fs::open(path, LOOK_ONLY, Mode::empty())?);
        look_up(None, path.as_ref(), open)
    }
}

/// Any path may lead into a file system that has hung, and which one cannot be known without asking
/// it. So paths are grouped by their first two names, such as `/mnt/data`.
fn look_up<T: Send + 'static>(
    root: Option<&Root>,
    path: &Path,
    open: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
    let group = (root.map(|root| root.0.as_raw_fd()), names.take(2).collect::<Vec<_>>());
    let owned = path.to_owned();
    patience::within(Place::new(group, path), || path.to_owned(), move || open(&owned))
}

/// Opening a FIFO blocks and opening a device can act on it, so the type is checked first.
fn reopen_regular(found: &OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(rustix::fs::fstat(found)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    File::open(format!("/proc/self/fd/{}", found.as_raw_fd()))
}
