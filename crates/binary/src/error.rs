//! Why a file cannot be used. Callers add the file's name.

use std::io;

/// Why a file cannot be used as an ELF file.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It cannot be opened or mapped.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is some other kind of file.
    #[error("not an ELF file")]
    NotElf,
    /// It is for another processor.
    #[error("not built for x86-64 or arm64")]
    UnsupportedArch,
    /// Its headers contradict themselves or the file's size.
    #[error("damaged ELF file: {0}")]
    Damaged(String),
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
