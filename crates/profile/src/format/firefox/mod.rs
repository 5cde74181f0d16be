//! The Firefox Profiler's processed format, with fields of our own that it ignores.

mod read;
mod samply;
mod schema;
mod tables;
mod write;

pub(crate) use read::read;
pub(super) use write::write;
