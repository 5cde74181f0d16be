//! A running process, seen through `/proc` and ptrace.

mod files;
mod maps;
mod memory;
mod process;

pub use files::{open_mapped_file, own_vdso};
pub use memory::LiveMemory;
pub use process::Process;
