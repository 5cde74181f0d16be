//! Registers and memory to raw frames: the walker and its rule tables.
//!
//! Internal to unspool: this API changes without notice.

mod arch;
mod cfi;
mod cursor;
mod end;
mod generated;
mod infer;
mod module;
mod native;
mod rule;
pub mod runtimes;
mod sleepers;
mod space;
mod stack;
mod table;

pub use arch::ArchData;
pub use cursor::Cursor;
pub use end::{End, Reason};
pub use module::{Module, ModuleId};
pub use native::{resume, walk, walk_suspended};
pub use rule::{Base, Cfa, Location, Rule};
pub use sleepers::Sleepers;
pub use space::{AddressSpace, Code, Contents, Region};
pub use stack::{CodeAddress, Frame, Stack};
pub use table::{CHUNK_BITS, Chunk, ChunkIndex, Row, RuleId};
