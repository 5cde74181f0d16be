//! Which code allocated memory, and which of that is still in use.
//!
//! Internal to unspool: this API changes without notice.
//!
//! A command preloads the shim in `shim/`, which samples its allocations. Any other program gets
//! probes on its allocator's functions. Both give the same reports, which [`Allocations`] collects.

mod collector;
mod frames;
mod holdings;
mod ledger;
mod program;
mod reach;
mod shim;

pub use collector::{Allocations, DEFAULT_INTERVAL, MAX_INTERVAL};
