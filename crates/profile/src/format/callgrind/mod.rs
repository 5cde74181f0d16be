//! The Callgrind format: a call graph with own costs by line and inclusive costs by call.

mod write;

pub(super) use write::write;
