//! The Callgrind format: a call graph with own costs by line and inclusive costs by call.

mod flow;
mod parse;
mod read;
mod write;

pub(crate) use read::{read, recognizes};
pub(super) use write::write;
