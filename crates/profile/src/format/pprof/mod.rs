//! pprof's `profile.proto`, with one field of our own that other readers skip.

mod proto;
mod read;
mod write;

pub(crate) use read::read;
pub(super) use write::write;
