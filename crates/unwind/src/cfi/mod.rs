//! DWARF call frame information, compiled to rules.

mod arm64;
mod compile;
mod expression;
mod section;
mod shapes;

pub use compile::Sink;
pub use section::FrameSection;
pub(crate) use shapes::Shapes;

type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;
