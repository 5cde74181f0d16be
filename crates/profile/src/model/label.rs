//! The label keys that formats and the viewer give a meaning to. Any other key is free.

use std::borrow::Cow;

use super::{LabelsId, Profile};

/// The process ID.
pub const PID: &str = "pid";
/// The process's name.
pub const PROCESS: &str = "process";
/// The thread ID.
pub const TID: &str = "tid";
/// The thread's name.
pub const THREAD: &str = "thread";
/// Whether the thread was `running`, `asleep` or `runnable`.
pub const STATE: &str = "state";
/// Whether allocated memory has been `freed`, is `in use`, or was in use `at peak`.
pub const MEMORY: &str = "memory";
/// The path of the process's executable, in its own view.
pub const EXECUTABLE: &str = "executable";
/// Its innermost systemd service or scope.
pub const UNIT: &str = "systemd.unit";
/// The ID of its innermost container.
pub const CONTAINER: &str = "container.id";
/// The UID of its Kubernetes pod.
pub const POD: &str = "k8s.pod.uid";
/// The service that it is part of.
pub const SERVICE: &str = "service.name";
/// The machine's name.
pub const HOST: &str = "host.name";
/// The GPU that did the work.
pub const GPU_DEVICE: &str = "gpu.device";
/// The stream on that GPU. Each stream has its own track in the Firefox Profiler.
pub const GPU_STREAM: &str = "gpu.stream";

/// The key for a label that the profiled program has set. It gets the prefix `app.` if it could be
/// taken for one of unspool's own, in any server's spelling, or for a server's.
pub fn key_from_program(key: &str) -> Cow<'_, str> {
    const OWN: [&str; 8] = [PID, PROCESS, TID, THREAD, STATE, MEMORY, EXECUTABLE, UNIT];
    const ALSO_OWN: [&str; 6] = [CONTAINER, POD, SERVICE, HOST, GPU_DEVICE, GPU_STREAM];
    let plain = |key: &str| key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let spelled = plain(key);
    let is_taken = OWN.iter().chain(&ALSO_OWN).any(|own| plain(own) == spelled)
        || ["process_pid", "process_executable_", "thread_", "pprof__"]
            .iter()
            .any(|it| spelled.starts_with(it))
        || !key.starts_with(|c: char| c.is_ascii_alphabetic());
    if is_taken { format!("app.{key}").into() } else { key.into() }
}

/// The thread that a sample belongs to.
#[derive(Clone, Copy, Debug)]
pub struct Thread<'a> {
    /// Its process's ID.
    pub pid: u32,
    /// Its own ID.
    pub tid: u32,
    /// Its process's name.
    pub process: &'a str,
    /// Its own name.
    pub name: &'a str,
}

impl Profile {
    /// Adds the labels that identify a thread, and any `others`.
    pub fn add_thread<'a>(
        &mut self,
        thread: Thread<'_>,
        others: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> LabelsId {
        let (pid, tid) = (thread.pid.to_string(), thread.tid.to_string());
        let mut labels: Vec<_> = others.into_iter().collect();
        labels.extend([
            (PID, &*pid),
            (TID, &tid),
            (PROCESS, thread.process),
            (THREAD, thread.name),
        ]);
        self.add_labels(labels)
    }
}
