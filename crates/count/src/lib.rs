//! Exact instruction and call counts: the launcher of the Valgrind tool, and its results.
//!
//! Internal to unspool: this API changes without notice.
//!
//! The tool is a separate executable, made of `tool/` and `engine/`. It knows no names. Each process
//! under it connects to this crate, which tells it where the functions in each file lie, receives
//! its counts, and names and writes them.

mod code;
mod diagnose;
mod error;
mod launch;
mod pattern;
mod results;
mod session;

use std::sync::Arc;

use unspool_binary::DebugSearch;
use unspool_profile::Output;

pub use error::Error;
pub use launch::find_tool;
pub use pattern::{FunctionPattern, ProgramPattern};
pub use results::{Summary, metric};
pub use session::Session;

/// What to count, and where to write it.
pub struct Options {
    /// The files to write.
    pub outputs: Vec<Output>,
    /// Collection is toggled when one of these functions is entered, and when it is left.
    pub toggles: Vec<FunctionPattern>,
    /// If there are any, other programs run natively and are not counted.
    pub only: Vec<ProgramPattern>,
    /// Whether each thread, goroutine and signal handler starts with collection on.
    pub collect_at_start: bool,
    /// Whether each program starts with instrumentation on.
    pub instrument_at_start: bool,
    /// Where debug files are looked for.
    pub search: Arc<DebugSearch>,
}
