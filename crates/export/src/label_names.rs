//! Each label's name in each protocol.

use unspool_profile::label;

/// Pyroscope's limit.
pub const MAX_VALUE_BYTES: usize = 2048;

/// Each built-in label, and its name in OpenTelemetry's semantic conventions.
const BUILT_IN: &[(&str, &str)] = &[
    (label::HOST, "host.name"),
    (label::SERVICE, "service.name"),
    (label::PID, "process.pid"),
    (label::PROCESS, "process.executable.name"),
    (label::EXECUTABLE, "process.executable.path"),
    (label::TID, "thread.id"),
    (label::THREAD, "thread.name"),
    (label::STATE, "thread.state"),
    (label::UNIT, "systemd.unit"),
    (label::CONTAINER, "container.id"),
    (label::POD, "k8s.pod.uid"),
];

/// A label's name as an attribute in OTLP.
pub fn attribute_name(key: &str) -> &str {
    BUILT_IN.iter().find(|(ours, _)| *ours == key).map_or(key, |(_, theirs)| theirs)
}

/// A label's name by Prometheus's rules, which Pyroscope and Parca follow.
pub fn series_name(key: &str) -> String {
    key.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

/// The built-in label that `key` means in any protocol's spelling.
pub fn built_in(key: &str) -> Option<&'static str> {
    let is_key = |name: &str| series_name(name) == series_name(key);
    BUILT_IN.iter().find(|(ours, theirs)| is_key(ours) || is_key(theirs)).map(|names| names.0)
}
