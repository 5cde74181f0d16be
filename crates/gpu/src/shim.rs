//! The library that CUDA's driver loads into the program: writing it out, and finding it again.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::NamedTempFile;
use unspool_binary::Elf;
use unspool_caller::as_caller;
use unspool_record::PrivateCopy;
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

/// Has `command` load a copy of its own. Also gives the socket beside that, where the shim calls.
/// Another tool's library is loaded too, and keeps NVTX to itself.
pub(crate) fn inject(command: &mut Command) -> io::Result<(PrivateCopy, Listener)> {
    let listen = |path: &Path| Listener::at(&path.with_added_extension("socket"));
    let (copy, listener) = PrivateCopy::new(NAME, BYTES, listen)?;
    let others = |name| std::env::var_os(name).filter(|it| !it.is_empty() && !is_shim(it));
    command.env(CUDA_VARIABLE, &copy.path);
    command.envs(others(CUDA_VARIABLE).map(|path| ("UNSPOOL_NEXT_INJECTION", path)));
    if others(NVTX_VARIABLE).is_none() {
        command.env(NVTX_VARIABLE, &copy.path);
    }
    Ok((copy, listener))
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
