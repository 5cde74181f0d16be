//! Allocators, what their blocks hold, and who holds those blocks.
//!
//! Internal to unspool: this API changes without notice.
//!
//! Every address here is one in the examined process, so they are plain numbers. Everything read
//! from that process is untrusted: it may be corrupt, or caught in the middle of a change.

mod allocators;
mod census;
mod code;
mod error;
mod graph;
mod holders;
mod holes;
mod leaks;
mod python;
mod ranges;
mod reader;
mod report;
mod resident;
mod snapshot;
mod steady;
pub mod swift;
mod tls;
mod types;
mod usage;
mod window;

pub use error::Error;
pub use snapshot::{Snapshot, View};
