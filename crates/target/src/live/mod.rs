//! A running process, seen through `/proc` and ptrace.

mod access;
mod calls;
mod files;
mod hold;
mod maps;
mod memory;
mod process;
mod ptrace;
mod saved_registers;
mod survey;

pub use files::{open_mapped_file, own_vdso};
pub(crate) use hold::Need;
pub use hold::Stopped;
pub use memory::LiveMemory;
pub use process::Process;
pub use ptrace::traced_registers;
pub(crate) use saved_registers::{SavedRegisters, robust_list};
