//! An open file whose file system may stop answering.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::fs::{AtFlags, StatxFlags};

use crate::patience::{self, Place};

/// The file systems that need no server, by the numbers that `statfs` gives.
const LOCAL: [u32; 11] = [
    0xef53,      // ext2, ext3 and ext4
    0x5846_5342, // XFS
    0x9123_683e, // btrfs
    0x2fc1_2fc1, // ZFS
    0xf2f5_2010, // F2FS
    0xca45_1a4e, // bcachefs
    0x7371_7368, // squashfs
    0xe0f5_e1e2, // EROFS
    0x794c_7630, // overlayfs
    0x0102_1994, // tmpfs
    0x8584_58f6, // ramfs
];

/// A file for reading. Unless it is local, no call takes longer than [`patience`] allows, and it is
/// closed in the background, since FUSE waits for its server then too. A clone has its own position.
#[derive(Clone, Debug)]
pub struct GuardedFile {
    shared: Arc<Shared>,
    position: u64,
}

#[derive(Debug)]
struct Shared {
    /// Present until it is dropped.
    file: Option<File>,
    place: Place,
    is_remote: AtomicBool,
}

impl From<File> for GuardedFile {
    fn from(file: File) -> Self {
        let cached = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let found = patience::is_limited()
            .then(|| rustix::fs::statx(&file, "", cached, StatxFlags::INO).ok());
        let place = found.flatten().map_or(Place::inode((0, 0), 0), |found| {
            Place::inode((found.stx_dev_major, found.stx_dev_minor), found.stx_ino)
        });
        let shared = Shared { file: Some(file), place, is_remote: found.is_some().into() };
        let guarded = Self { shared: Arc::new(shared), position: 0 };
        let is_local =
            |file: &File| Ok(LOCAL.contains(&(rustix::fs::fstatfs(file)?.f_type as u32)));
        if guarded.local().is_none() && guarded.with(is_local).unwrap_or(false) {
            guarded.shared.is_remote.store(false, SeqCst);
        }
        guarded
    }
}

impl GuardedFile {
    /// The file itself, if it needs no guard.
    pub(crate) fn local(&self) -> Option<&File> {
        (!self.shared.is_remote.load(SeqCst)).then(|| self.shared.file())
    }

    /// What `fstat` says of it.
    pub fn metadata(&self) -> io::Result<Metadata> {
        self.with(File::metadata)
    }

    /// The same file, to be read from `position` on.
    pub fn at(&self, position: u64) -> Self {
        Self { shared: self.shared.clone(), position }
    }

    fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        if let Some(file) = self.local() {
            return work(file);
        }
        let (shared, fd) = (self.shared.clone(), self.shared.file().as_raw_fd());
        let name = || std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default();
        patience::within(shared.place, name, move || work(shared.file()))
    }
}

impl Read for GuardedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (position, length) = (self.position, buffer.len());
        let count = if let Some(file) = self.local() {
            file.read_at(buffer, position)?
        } else {
            let (count, bytes) = self.with(move |file| {
                let mut bytes = vec![0; length];
                Ok((file.read_at(&mut bytes, position)?, bytes))
            })?;
            buffer.copy_from_slice(&bytes);
            count
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for GuardedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.metadata()?.len().checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Shared {
    fn file(&self) -> &File {
        self.file.as_ref().expect("it is taken only when dropped")
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if *self.is_remote.get_mut() {
            let file = self.file.take();
            let _ = std::thread::Builder::new().name("file".to_owned()).spawn(move || drop(file));
        }
    }
}
