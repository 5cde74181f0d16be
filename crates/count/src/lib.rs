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
mod install;
mod launch;
mod log;
mod pattern;
mod results;
mod session;

use std::ffi::OsString;
use std::sync::Arc;

use unspool_binary::DebugSearch;
pub use unspool_count_protocol::{Geometry, Hierarchy, Settings};
use unspool_profile::Output;

pub use error::Error;
pub use install::{core_version, find_tool, install_tool};
pub use log::Log;
pub use pattern::{Children, FunctionPattern, ProgramPattern, Wildcard};
pub use results::{Style, Summary, metrics};
pub use session::{Session, stand_in};

/// The exit status for a failure of unspool's own, which commands rarely use.
pub const FAILURE: u8 = 125;

/// What to count, and where to write it.
pub struct Options {
    /// The files to write.
    pub outputs: Vec<Output>,
    /// Another, whose name takes its variables from each process's own environment.
    pub callgrind_file: Option<Output>,
    /// The index among [`metrics`] of the one that a format with a single metric gets.
    pub metric: usize,
    /// How Callgrind files are spelled.
    pub style: Style,
    /// Where each process's totals go, in Valgrind's form.
    pub log: Option<Arc<Log>>,
    /// What the tool counts. The outputs decide on its number of paths.
    pub settings: Settings,
    /// Collection is toggled when one of these functions is entered, and when it is left.
    pub toggles: Vec<FunctionPattern>,
    /// If there are any, other programs run natively and are not counted.
    pub only: Vec<ProgramPattern>,
    /// Which of the programs that a counted process executes are counted too.
    pub children: Children,
    /// Options for Valgrind's core, which override unspool's own.
    pub core: Vec<OsString>,
    /// Where debug files are looked for.
    pub search: Arc<DebugSearch>,
}
