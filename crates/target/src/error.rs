//! Why a process or a core cannot be examined. Callers add its name.

use std::io;
use std::path::PathBuf;

/// Why a process or a core cannot be examined.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A system call failed for a reason not listed here.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// No process has the ID.
    #[error("there is no such process")]
    NoSuchProcess,
    /// The process ended before or while it was read.
    #[error("it has exited")]
    Exited,
    /// The ID is a kernel thread's.
    #[error("it is a kernel thread, which has no memory of its own")]
    KernelThread,
    /// A debugger holds it, and a thread can have only one tracer.
    #[error("it is already traced by {name} (PID {pid})")]
    AlreadyTraced {
        /// The tracer's ID.
        pid: u32,
        /// The tracer's name.
        name: String,
    },
    /// The kernel refuses access, for the cause and with the remedy given.
    #[error("permission denied: {0}")]
    Denied(String),
    /// It is for the processor named.
    #[error("it is for {0}; only 64-bit x86-64 and arm64 are supported")]
    UnsupportedArch(String),
    /// The file is what is described instead.
    #[error("not a core file: {0}")]
    NotCore(&'static str),
    /// Too little of the core is sound to go on.
    #[error("the core is {0}")]
    Damaged(String),
    /// A compressed or piped core cannot be copied to a temporary file.
    #[error("cannot unpack the core into {}: {cause}; set TMPDIR to a folder with room", folder.display())]
    Unpack {
        /// The folder for temporary files.
        folder: PathBuf,
        /// What went wrong there.
        cause: io::Error,
    },
}
