//! Sending profiles to servers, and the spool in which they wait.
//!
//! Internal to unspool: this API changes without notice.
//!
//! ```text
//! Exporter::submit ── spooler ─┬─ a server's spool ── its courier ── OTLP, Pyroscope or Parca
//!                              └─ archivist ── a folder of rotated files
//! ```
//!
//! The spooler, each courier and each archivist is a thread, so nothing slow holds up the rest.
//! Every profile is a pprof file first, and takes a protocol's form only as it is sent.
//!
//! Imports run one way: `exporter`, `courier`, `server`, `protocol`, and last `label_names`.

mod copy;
mod courier;
mod environment;
mod error;
mod exporter;
mod label_names;
mod labels;
pub mod metrics;
mod protocol;
mod server;
mod store;

pub use environment::Environment;
pub use error::Error;
pub use exporter::{Exporter, Plan};
pub use labels::Labels;
pub use protocol::Protocol;
pub use server::{Server, ServerFlags};

/// Locks `mutex`. What a panic leaves behind here is still fit to use.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
