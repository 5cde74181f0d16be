//! pprof's `profile.proto`, with one field of our own that other readers skip.

mod proto;
mod write;

pub(super) use write::write;
