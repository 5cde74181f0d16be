//! The Callgrind format: a call graph with own costs by line and inclusive costs by call.

mod flow;
mod graph;
mod header;
mod parse;
mod read;
mod write;

pub(crate) use header::recognizes;
pub(crate) use read::read;
pub(super) use write::write;

/// The function that is given the cost of a call, as far as the callee does not account for it.
const NOT_ITEMIZED: &str = "[not itemized]";
/// How a file says that its call counts are made up, in a `desc:` line.
const UNCOUNTED: &str = "Calls: not counted, so each is shown as made once";
