//! An ELF file: identity, segments, unwind information and its debug file.
//!
//! Internal to unspool: this API changes without notice.

mod address;
mod arch;
mod debug;
mod elf;
mod error;
mod go;
mod guarded;
mod mapped;
pub mod patience;
mod root;
mod symbol_table;

pub use address::{ElfAddress, FileOffset, ProcessAddress};
pub use arch::Arch;
pub use debug::{Binary, DebugSearch, Debuginfod};
pub use elf::{BuildId, Elf, Parsed, Section, Segment};
pub use error::Error;
pub use go::{GoFrame, GoFunction, GoTable};
pub use guarded::GuardedFile;
pub use mapped::MappedFile;
pub use root::Root;
pub use symbol_table::{Symbol, SymbolTable};
