//! Opening the very file that a process has mapped, whatever has become of its path.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock};

use unspool_binary::{Elf, Root};

use super::Process;
use crate::{Backing, Mapping, Memory};

/// Opens the file behind `mapping`, which thread `tid` of process `pid` has or had.
///
/// A file that was deleted or replaced is found while the process lives; that takes root, except
/// for the executable. After that, a file is found by its path, below `root` or our own. Only the
/// mapping's own inode is ever returned. Devices are not compared: on btrfs and overlayfs, `stat`
/// reports another device than the mapping does.
pub fn open_mapped_file(
    pid: u32,
    tid: u32,
    mapping: &Mapping,
    root: Option<&Root>,
) -> io::Result<File> {
    let Backing::File { path, id: Some(id), .. } = &mapping.backing else {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the mapping has no known file"));
    };
    let checked = |file: io::Result<File>| match file? {
        file if file.metadata()?.ino() == id.inode => Ok(file),
        _ => Err(io::Error::new(io::ErrorKind::NotFound, "replaced since it was mapped")),
    };
    let through_thread = |tid: u32, Mapping { range, .. }: &Mapping| {
        let link = format!("/proc/{tid}/map_files/{:x}-{:x}", range.start.0, range.end.0);
        checked(Root::open_own(link))
            .or_else(|_| checked(Root::open_own(format!("/proc/{tid}/exe"))))
    };
    // A process under `chroot` has its mappings listed by their paths from our root.
    let by_path = || match root {
        Some(root) => {
            checked(root.open(path)).or_else(|error| checked(Root::open_own(path)).or(Err(error)))
        }
        None => checked(Root::open_own(path)),
    };
    // The thread may have exited, and `mprotect` may have split the mapping.
    let as_mapped_now = || {
        let process = Process::new(pid);
        let same_file = |other: &Mapping| matches!(other.backing, Backing::File { id: Some(other), .. } if other == *id);
        let mapping = process.mappings().ok()?.into_iter().find(same_file)?;
        through_thread(process.live_thread().ok()?, &mapping).ok()
    };
    through_thread(tid, mapping).or_else(|_| by_path()).or_else(|e| as_mapped_now().ok_or(e))
}

/// The vDSO that this kernel gives every 64-bit process.
pub fn own_vdso() -> Option<Arc<Elf>> {
    static IMAGE: LazyLock<Option<Arc<Elf>>> = LazyLock::new(|| {
        let process = Process::new(std::process::id());
        let mappings = process.mappings().ok()?;
        let vdso = mappings.iter().find(|mapping| mapping.backing == Backing::Vdso)?;
        let mut bytes = vec![0; vdso.size() as usize];
        process.memory().ok()?.read(vdso.range.start, &mut bytes)?;
        Elf::from_bytes(bytes).ok().map(Arc::new)
    });
    IMAGE.clone()
}
