//! Registers and memory to raw frames: the walker and its rule tables.
//!
//! Internal to unspool: this API changes without notice.

mod cache;
mod cfi;
mod cursor;
mod end;
mod generated;
pub mod infer;
mod miss;
mod module;
mod native;
mod reading;
mod rule;
mod sleepers;
mod space;
mod stack;
mod table;

/// What is generated from `walker/types.h`, which explains it.
#[allow(dead_code, missing_docs, non_camel_case_types)]
mod types {
    include!(concat!(env!("OUT_DIR"), "/types.rs"));
}

/// What is generated from `walker/slots.h`, which explains it.
#[allow(missing_docs, non_camel_case_types)]
pub mod slots {
    include!(concat!(env!("OUT_DIR"), "/slots.rs"));
}

pub use cache::FunctionCache;
pub use cfi::{FrameSection, Sink};
pub use end::{End, Reason};
pub use generated::GeneratedCode;
pub use miss::Miss;
pub use module::{Module, ModuleId, RuleSource};
pub use native::{Handover, Steps, Walker, walk};
pub use reading::{Reading, mix};
pub use rule::{Base, Cfa, Location, Rule};
pub use sleepers::Sleepers;
pub use space::{AddressSpace, Code, Contents, GeneratedRanges, Region};
pub use stack::{CodeAddress, MixedFrame, Script, Stack};
pub use table::{CHUNK_BITS, Chunk, ChunkIndex, Row, RuleId};
pub use types::{Cursor, Frame};
