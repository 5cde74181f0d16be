//! One program, as one process runs it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use unspool_binary::GuardedFile;
use unspool_symbols::JitProcess;

/// A process from its fork or `exec` to its next `exec` or its exit. Samples keep it alive, so it
/// holds whatever naming them needs after the process has gone.
#[derive(Debug)]
pub struct Program {
    /// Tells programs apart, since process IDs are reused.
    pub serial: u64,
    /// The process's ID.
    pub pid: u32,
    /// Its name when it started.
    pub name: Arc<str>,
    /// No later than the start of its process.
    pub started: SystemTime,
    /// Where to find its perf map, once it has generated code.
    pub jit: OnceLock<JitProcess>,
    /// The jitdump file that it has announced.
    pub jitdump: OnceLock<GuardedFile>,
}

impl Program {
    pub(crate) fn new(pid: u32, name: Arc<str>, started: SystemTime) -> Arc<Self> {
        // One recording can have two samplers.
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let (jit, jitdump) = (OnceLock::new(), OnceLock::new());
        Arc::new(Self { serial, pid, name, started, jit, jitdump })
    }
}
