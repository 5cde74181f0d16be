//! A running process, seen through `/proc` and ptrace.

mod access;
mod files;
mod maps;
mod memory;
mod process;
mod ptrace;
mod stop;
mod survey;

pub use files::{open_mapped_file, own_vdso};
pub use memory::LiveMemory;
pub use process::Process;
pub use ptrace::traced_registers;
pub use stop::Stopped;
