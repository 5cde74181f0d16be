//! A range of a process's address space, and what backs it.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use unspool_binary::{FileOffset, ProcessAddress};

/// A file as the kernel identifies it in `/proc/PID/maps` and in perf's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    /// The device's major and minor numbers. On btrfs and overlayfs, `stat` gives others.
    pub device: (u32, u32),
    /// The inode number.
    pub inode: u64,
}

/// What a mapping's contents come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    /// A file.
    File {
        /// Its path as the process sees it, without the kernel's ` (deleted)`.
        path: PathBuf,
        /// Which file it is. A core does not say.
        id: Option<FileId>,
        /// Where in the file the mapping starts.
        offset: FileOffset,
    },
    /// The code that the kernel maps into every process.
    Vdso,
    /// No file: a stack, a heap or generated code.
    Anonymous,
}

impl Backing {
    /// Interprets a mapping's name as `/proc/PID/maps`, a core or a perf record spells it.
    pub fn from_kernel_name(name: &[u8], id: Option<FileId>, offset: FileOffset) -> Self {
        match name.strip_suffix(b" (deleted)").unwrap_or(name) {
            b"[vdso]" => Self::Vdso,
            // The kernel's names for private, shared, huge and System V anonymous memory.
            b"//anon" | b"/dev/zero" | b"/anon_hugepage" => Self::Anonymous,
            [b'/', b'S', b'Y', b'S', b'V', key @ ..] if key.len() == 8 => Self::Anonymous,
            path @ [b'/', ..] => Self::File { path: OsStr::from_bytes(path).into(), id, offset },
            _ => Self::Anonymous,
        }
    }
}

/// A range of addresses with one set of permissions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The addresses that it covers.
    pub range: Range<ProcessAddress>,
    /// Whether the process can read it.
    pub readable: bool,
    /// Whether the process can write to it.
    pub writable: bool,
    /// Whether the process can run it.
    pub executable: bool,
    /// What its contents come from.
    pub backing: Backing,
}

impl Mapping {
    /// How many bytes it covers.
    pub fn size(&self) -> u64 {
        self.range.end.0.saturating_sub(self.range.start.0)
    }

    /// Where it starts in its file, or in the vDSO's image.
    pub fn file_offset(&self) -> Option<FileOffset> {
        match self.backing {
            Backing::File { offset, .. } => Some(offset),
            Backing::Vdso => Some(FileOffset(0)),
            Backing::Anonymous => None,
        }
    }
}
