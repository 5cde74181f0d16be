//! What a profile says about its GPU work, for the summary and for whoever opens it later.

use std::path::Path;
use std::time::Duration;

use unspool_profile::text::{grouped, nanoseconds, percent, printable};

use crate::Options;
use crate::ledger::Ledger;
use crate::pcs::NamedPcs;

/// A line for the launches, and one for each kind of loss that there was.
pub fn counts(ledger: &Ledger, pcs: Option<&NamedPcs>) -> Vec<String> {
    let counts = &ledger.counts;
    let show = |count: u64| grouped(&count.to_string());
    let executions = ledger.rows.values().fold(0, |sum, cost| cost.executions.saturating_add(sum));
    let first = (counts.launches > 0 || executions > 0).then(|| {
        let [launches, lost, executions] = [counts.launches, counts.launches_lost, executions];
        format!("{} launches, {} lost; {} executions", show(launches), show(lost), show(executions))
    });
    let others = [
        (counts.probes_lost, "launches and messages that the kernel could not deliver"),
        (counts.executions_lost, "executions lost on the way, whose time is kept"),
        (counts.executions_dropped, "executions dropped by CUPTI, whose time is unknown"),
        (counts.executions_untimed, "executions that CUPTI did not time"),
        (counts.ranges_lost, "launches whose NVTX range was lost"),
        (counts.abrupt_ends, "processes that did not report their last work"),
        (counts.peers_refused, "calls refused, from processes that are not being recorded"),
        (counts.damaged_messages, "damaged messages"),
        (counts.cubins_refused, "cubins refused"),
        (counts.pc_samples_lost, "PC samples lost on the way"),
        (counts.pc_samples_dropped, "PC samples dropped by the GPU"),
        (pcs.map_or(0, |pcs| pcs.without_cubin), "PC samples whose cubin is missing"),
        (pcs.map_or(0, |pcs| pcs.without_lines), "PC samples in code built without -lineinfo"),
    ];
    let others = others.into_iter().filter(|other| other.0 > 0);
    first
        .into_iter()
        .chain(others.map(|(count, what)| format!("{what}: {}", show(count))))
        .collect()
}

/// What PC sampling has done to the figures, if there are any.
pub fn pc_sampling(ledger: &Ledger, pcs: Option<&NamedPcs>) -> Option<String> {
    let pcs = pcs.filter(|_| !ledger.rows.is_empty())?;
    let shares = "; a kernel's lines have the shares of all its launches together";
    let shares = if pcs.kernels.is_empty() { "" } else { shares };
    Some(format!("kernels ran one at a time, as PC sampling needs{shares}"))
}

/// Each device's busy and idle time, in a recording that lasted `duration`.
pub fn devices(ledger: &Ledger, duration: Duration) -> Vec<String> {
    let named = ledger.devices.iter().map(|(&name, busy)| (ledger.names.get(name), busy.total()));
    let mut devices: Vec<_> = named.collect();
    devices.sort_by_key(|&(name, _)| (name.len(), name));
    let counts = &ledger.counts;
    // Work whose device or length is unknown would pass for idle time.
    let unknown = [
        counts.executions_lost,
        counts.executions_dropped,
        counts.executions_untimed,
        counts.abrupt_ends,
    ];
    let (least, most) = if unknown == [0; 4] { ("", "") } else { ("at least ", "at most ") };
    let line = |(name, busy): (&str, u64)| {
        let idle = (duration.as_nanos() as u64).saturating_sub(busy);
        let share = percent((busy / 1000) as i64, ((busy + idle) / 1000) as i64);
        let [busy, idle] = [busy, idle].map(|time| nanoseconds(time as f64));
        format!("GPU {}: {least}{busy} busy ({share}), {most}{idle} idle", printable(name))
    };
    devices.into_iter().map(line).collect()
}

/// Why there is no work, when nothing has gone wrong that is known.
pub fn why_empty(ledger: &Ledger, options: Options) -> &'static str {
    if !ledger.processes.is_empty() && options.start_paused {
        "no work ran after cudaProfilerStart, or that was never called"
    } else if !ledger.processes.is_empty() {
        "no work ran during the recording"
    } else if has_driver() {
        "no process started CUDA with the shim; was CUDA_INJECTION64_PATH changed on the way?"
    } else {
        "this machine has no NVIDIA driver, so only the CPU was recorded"
    }
}

/// Whether this machine shows signs of NVIDIA's driver.
pub fn has_driver() -> bool {
    // The last two are WSL's and Tegra's.
    let signs = ["/proc/driver/nvidia", "/dev/nvidiactl", "/dev/dxg", "/dev/nvgpu"];
    signs.iter().any(|path| Path::new(path).exists())
}
