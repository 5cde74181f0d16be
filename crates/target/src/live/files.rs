//! Opening the very file that a process has mapped, whatever has become of its path.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use unspool_binary::patience::{self, Place};
use unspool_binary::{Elf, MappedFile, ProcessAddress, Root};

use super::Process;
use crate::{Backing, FileId, Mapping, Memory};

/// Opens the file behind `mapping`, which thread `tid` of process `pid` has or had.
///
/// A file that was deleted or replaced is found while the process lives; that takes root, except
/// for the executable. After that, a file is found by its path below `root`.
///
/// A file counts only if it has the mapping's device and inode. Those repeat across the subvolumes
/// of btrfs, and can across the layers of an overlay. There the file must also be at the mapping's
/// path, as the process sees it.
pub fn open_mapped_file(
    pid: u32,
    tid: u32,
    mapping: &Mapping,
    root: Option<&Root>,
) -> io::Result<File> {
    let Backing::File { path, id: Some(id), .. } = &mapping.backing else {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the mapping has no known file"));
    };
    let (mapping, root, own_path, id) = (mapping.clone(), root.cloned(), path.clone(), *id);
    let open = move || open((pid, tid), &mapping, root.as_ref(), &own_path, &id);
    patience::within(Place::inode(id.device, id.inode), || path.clone(), open)
}

fn open(
    (pid, tid): (u32, u32),
    mapping: &Mapping,
    root: Option<&Root>,
    path: &Path,
    id: &FileId,
) -> io::Result<File> {
    let checked = |file: io::Result<File>, is_at_path: &dyn Fn() -> bool| {
        let file = file?;
        let found = FileId::of(&file)?;
        match found == *id || found.inode == id.inode && is_at_path() && is_mapped_as(&file, *id) {
            true => Ok(file),
            false => Err(io::Error::new(io::ErrorKind::NotFound, "replaced since it was mapped")),
        }
    };
    let through_thread = |tid: u32, Mapping { range, backing, .. }: &Mapping| {
        let follow = |link: String| checked(Root::open_own(&link), &|| leads_to(&link, backing));
        follow(format!("/proc/{tid}/map_files/{:x}-{:x}", range.start.0, range.end.0))
            .or_else(|_| follow(format!("/proc/{tid}/exe")))
    };
    // perf gives a path from the process's root, and `/proc` gives it from ours if it can. Those
    // differ under `chroot`, where a process can also keep files from outside.
    let below = |root: &Root| {
        let open = |path: &Path| checked(root.open_resolved(path), &|| true);
        let from_ours = || open(path.strip_prefix(root.path().ok()?).ok()?).ok();
        open(path).or_else(|error| from_ours().ok_or(error))
    };
    let outside = || checked(Root::open_own(path), &|| false);
    let by_path = || match root {
        Some(root) => below(root).or_else(|error| outside().or(Err(error))),
        None => outside(),
    };
    // The thread may have exited, `mprotect` may have split the mapping, and the file may have moved.
    let as_mapped_now = || {
        let process = Process::new(pid);
        let is_part = |other: &Mapping| {
            matches!(other.backing, Backing::File { id: Some(other), .. } if other == *id)
                && other.range.start < mapping.range.end
                && mapping.range.start < other.range.end
        };
        let mapping = process.mappings().ok()?.into_iter().find(is_part)?;
        through_thread(process.live_thread().ok()?, &mapping).ok()
    };
    through_thread(tid, mapping).or_else(|_| by_path()).or_else(|e| as_mapped_now().ok_or(e))
}

/// Whether a link in `/proc` names the file of a mapping, from its process's root or from ours.
fn leads_to(link: &str, mapped: &Backing) -> bool {
    let (Ok(name), Backing::File { path, offset, .. }) = (std::fs::read_link(link), mapped) else {
        return false;
    };
    let named = Backing::from_kernel_name(name.as_os_str().as_encoded_bytes(), None, *offset);
    let path = path.strip_prefix("/").unwrap_or(path);
    matches!(named, Backing::File { path: name, .. } if name.ends_with(path))
}

/// Whether a mapping of `file` shows the device of `id`, although `stat` gives another. Only
/// mapping it tells, so the answer is kept for each pair of devices.
fn is_mapped_as(file: &File, id: FileId) -> bool {
    static PAIRS: Mutex<BTreeSet<(u64, (u32, u32))>> = Mutex::new(BTreeSet::new());
    let shown = || {
        let mapped = MappedFile::new(file.try_clone().ok()?).ok()?;
        let address = ProcessAddress(mapped.bytes().as_ptr().addr() as u64);
        let own = Process::new(std::process::id()).mappings().ok()?;
        match own.into_iter().find(|it| it.range.contains(&address))?.backing {
            Backing::File { id, .. } => id,
            _ => None,
        }
    };
    let Ok(pair) = file.metadata().map(|it| (it.dev(), id.device)) else { return false };
    let mut pairs = PAIRS.lock().unwrap_or_else(PoisonError::into_inner);
    pairs.contains(&pair) || shown() == Some(id) && pairs.insert(pair)
}

impl FileId {
    /// The numbers that `stat` gives `file`. Unlike those of a mapping, no other file has them.
    pub fn of(file: &File) -> io::Result<Self> {
        let found = file.metadata()?;
        let device = (rustix::fs::major(found.dev()), rustix::fs::minor(found.dev()));
        Ok(Self { device, inode: found.ino() })
    }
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
