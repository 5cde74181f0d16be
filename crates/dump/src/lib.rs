//! Every thread's stack in a process or a core, as text, JSON or a profile.
//!
//! Internal to unspool: this API changes without notice.

mod capture;
mod crash;
mod examine;
mod exceptions;
mod json;
mod modules;
mod names;
mod parked;
mod profile;
mod snapshot;
mod text;
mod waits;

pub use capture::Stopping;
pub use crash::{Crash, Fault};
pub use modules::{Module, Modules};
pub use parked::ParkedStack;
pub use snapshot::{Frame, Hold, Incomplete, Snapshot, ThreadStack};
pub use unspool_runtimes::Parked;
pub use waits::{Holder, Wait, WaitKind};
