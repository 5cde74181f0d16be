//! A process, live or in a core file: threads, registers, mappings and memory.
//!
//! Internal to unspool: this API changes without notice.

mod live;
mod mapping;
mod memory;
mod registers;

pub use live::{LiveMemory, Process, open_mapped_file, own_vdso};
pub use mapping::{Backing, FileId, Mapping};
pub use memory::Memory;
pub use registers::Registers;
