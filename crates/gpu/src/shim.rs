//! The library that CUDA's driver loads into the program: writing it out, and finding it again.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::StatVfsMountFlags;
use tempfile::{NamedTempFile, TempDir};
use unspool_binary::Elf;
use unspool_caller::as_caller;
use unspool_target::{Backing, Process};

use crate::link::Listener;
use crate::protocol::PROTOCOL;

const BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libunspool_gpu.so"));

/// The file's name, by which it is found in a running process.
pub const NAME: &str = "libunspool_gpu.so";
/// The variable that names a library for CUDA's driver to load.
pub const CUDA_VARIABLE: &str = "CUDA_INJECTION64_PATH";
/// The same for NVTX.
pub const NVTX_VARIABLE: &str = "NVTX_INJECTION64_PATH";

/// Writes the shim into `folder`, and returns its absolute path. Processes that have loaded an
/// earlier copy keep that.
pub fn install(folder: &Path) -> io::Result<PathBuf> {
    as_caller(|| write_into(folder))
}

fn write_into(folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let path = fs::canonicalize(folder)?.join(NAME);
    if fs::read(&path).is_ok_and(|old| old == BYTES) {
        return Ok(path);
    }
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(BYTES)?;
    draft.as_file().set_permissions(Permissions::from_mode(0o755))?;
    draft.persist(&path)?;
    Ok(path)
}

/// A copy for one command, removed when dropped. Probes on it fire for no other process.
pub struct PrivateCopy {
    pub(crate) path: PathBuf,
    folder: Option<TempDir>,
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        let _ = as_caller(|| self.folder.take().map_or(Ok(()), TempDir::close));
    }
}

impl PrivateCopy {
    /// Also gives the socket beside it, where the shim calls.
    pub(crate) fn new() -> io::Result<(Self, Listener)> {
        Self::new_in(&std::env::temp_dir()).or_else(|error| {
            let others = ["/tmp", "/var/tmp", "/dev/shm", "/run"];
            others.iter().find_map(|parent| Self::new_in(parent.as_ref()).ok()).ok_or(error)
        })
    }

    fn new_in(parent: &Path) -> io::Result<(Self, Listener)> {
        if rustix::fs::statvfs(parent)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other(format!("{} is mounted noexec", parent.display())));
        }
        let copy = as_caller(|| {
            let folder = TempDir::with_prefix_in("unspool-", parent)?;
            fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
            Ok(Self { path: write_into(folder.path())?, folder: Some(folder) })
        })?;
        let listener = Listener::at(&copy.path.with_added_extension("socket"))?;
        Ok((copy, listener))
    }

    /// Has `command` load it. Another tool's library is loaded too, and keeps NVTX to itself.
    pub(crate) fn inject(&self, command: &mut Command) {
        let others = |name| std::env::var_os(name).filter(|it| !it.is_empty() && !is_shim(it));
        command.env(CUDA_VARIABLE, &self.path);
        command.envs(others(CUDA_VARIABLE).map(|path| ("UNSPOOL_NEXT_INJECTION", path)));
        if others(NVTX_VARIABLE).is_none() {
            command.env(NVTX_VARIABLE, &self.path);
        }
    }
}

fn is_shim(path: impl AsRef<Path>) -> bool {
    path.as_ref().ends_with(NAME)
}

/// The shim that a process has loaded, or will load when it starts CUDA.
pub(crate) fn find(process: Process) -> io::Result<Option<File>> {
    let mapped = process.mappings()?.into_iter().find_map(|mapping| match mapping.backing {
        Backing::File { path, .. } if is_shim(&path) => Some((path, mapping.range)),
        _ => None,
    });
    let file = if let Some((path, range)) = mapped {
        // The link leads to the very file even if it has been replaced, but takes privileges.
        let link = format!("/proc/{}/map_files/{:x}-{:x}", process.pid, range.start.0, range.end.0);
        let is_regular = fs::metadata(&link).is_ok_and(|file| file.is_file());
        if is_regular { File::open(link)? } else { process.root()?.open(path)? }
    } else {
        let environment = fs::read(format!("/proc/{}/environ", process.pid))?;
        let start = format!("{CUDA_VARIABLE}=");
        let mut entries = environment.split(|&byte| byte == 0);
        let path = entries.find_map(|entry| entry.strip_prefix(start.as_bytes()));
        match path.map(OsStr::from_bytes).filter(|path| is_shim(path)) {
            Some(path) => process.root()?.open(path)?,
            None => return Ok(None),
        }
    };
    let elf = Elf::from_file(file.try_clone()?).map_err(io::Error::other)?;
    if elf.section(".unspool_gpu").is_none_or(|mark| *mark.data != PROTOCOL.to_le_bytes()) {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it is from another version of unspool",
        ));
    }
    Ok(Some(file))
}
