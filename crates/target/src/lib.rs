//! A process, live or in a core file: threads, registers, mappings and memory.
//!
//! Internal to unspool: this API changes without notice.

mod auxv;
mod bytes;
mod core_file;
mod error;
mod files;
mod live;
mod mapping;
mod memory;
mod page_cache;
mod register_set;
mod registers;
mod signal;
mod target;
mod thread;

pub use error::Error;
pub use files::{FileSearch, Missing, Origin, TargetFile};
pub use live::{LiveMemory, Process, Stopped, open_mapped_file, own_vdso, traced_registers};
pub use mapping::{Backing, FileId, Mapping};
pub use memory::Memory;
pub use page_cache::PageCache;
pub use registers::{Registers, own_pointer_auth_mask};
pub use signal::Signal;
pub use target::{Hold, Target};
pub use thread::{State, SystemCall, Thread};
