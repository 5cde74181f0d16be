//! An ELF file: identity, segments, unwind information and its debug file.
//!
//! Internal to unspool: this API changes without notice.

mod address;
mod arch;
mod elf;
mod error;
mod mapped;
mod root;

pub use address::{ElfAddress, FileOffset, ProcessAddress};
pub use arch::Arch;
pub use elf::{BuildId, Elf, Parsed, Section, Segment};
pub use error::Error;
pub use mapped::MappedFile;
pub use root::Root;
