//! Raw frames to names: ELF, DWARF, the kernel and JIT maps.
//!
//! Internal to unspool: this API changes without notice.
//!
//! Every lookup takes the address of an instruction's own bytes, so callers subtract one from a
//! return address. An address that no source covers gets no name, never its neighbour's.
//! [`Symbolizer`] is the way in for whoever builds a profile.

mod demangle;
mod file;
mod jit;
mod kernel;
mod shelf;
mod source_frame;
mod symbolizer;

pub use demangle::demangle;
pub use file::{FileSymbols, FrameState, FunctionRange};
pub use jit::{Allowance, JitDump, JitProcess, MapLine, PerfMap};
pub use kernel::{KernelSymbol, KernelSymbols};
pub use source_frame::SourceFrame;
pub use symbolizer::Symbolizer;
