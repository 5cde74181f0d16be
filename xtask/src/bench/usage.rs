//! What a running unspool costs, in its own process and in the kernel.

use std::collections::HashMap;
use std::fs;
use std::os::fd::{FromRawFd, OwnedFd};

use anyhow::{Context, Result};

/// The totals of one process so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The CPU time of its threads, in seconds.
    pub cpu: f64,
    /// That of its BPF programs, while [`time_bpf`] is in force.
    pub bpf_cpu: f64,
    /// Its resident anonymous memory, in MB.
    pub anonymous: f64,
    /// The resident pages of the files that it has mapped, its own code among them, in MB.
    pub files: f64,
    /// The most that it has had resident, in MB. That counts the maps each time that they are mapped.
    pub peak: f64,
    /// The memory of its BPF maps, in MB.
    pub maps: f64,
}

impl Usage {
    /// Reads them from `/proc`.
    pub fn of(pid: u32) -> Result<Self> {
        let mut usage = Self::default();
        for task in fs::read_dir(format!("/proc/{pid}/task"))? {
            let times = fs::read_to_string(task?.path().join("schedstat"))?;
            usage.cpu += times.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9;
        }
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        usage.peak = field(&status, "VmHWM").context("it has exited")? * 1024.0 / 1e6;
        // It has mapped some of its BPF maps, and the ring twice. They count once, below.
        let mut is_bpf = false;
        for line in fs::read_to_string(format!("/proc/{pid}/smaps"))?.lines() {
            let megabytes = |name| field(line, name).map_or(0.0, |it| it * 1024.0 / 1e6);
            is_bpf = line.ends_with("bpf-map") || is_bpf && !line.starts_with("VmFlags");
            if !is_bpf {
                usage.anonymous += megabytes("Anonymous");
                usage.files += megabytes("Rss") - megabytes("Anonymous");
            }
        }
        // A program or a map can have several descriptors.
        let (mut programs, mut maps) = (HashMap::new(), HashMap::new());
        for descriptor in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
            let info = fs::read_to_string(descriptor?.path()).unwrap_or_default();
            let figure = |id, name| Some((field(&info, id)? as u64, field(&info, name)?));
            programs.extend(figure("prog_id", "run_time_ns"));
            maps.extend(figure("map_id", "memlock"));
        }
        usage.bpf_cpu = programs.values().sum::<f64>() / 1e9;
        usage.maps = maps.values().sum::<f64>() / 1e6;
        Ok(usage)
    }

    /// All of its memory, in MB.
    pub fn memory(&self) -> f64 {
        self.anonymous + self.files + self.maps
    }
}

/// The number on the line of `text` that starts with `name` and a colon.
pub fn field(text: &str, name: &str) -> Option<f64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

/// Has the kernel time BPF programs, until the result is dropped.
#[expect(unsafe_code, reason = "the standard library has no `bpf` call")]
pub fn time_bpf() -> Result<OwnedFd> {
    /// From the kernel's linux/bpf.h.
    const BPF_ENABLE_STATS: i32 = 32;
    let run_time = 0u32;
    // SAFETY: the kernel reads four bytes of a live value.
    let result = unsafe { libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &raw const run_time, 4) };
    if result < 0 {
        return Err(std::io::Error::last_os_error()).context("timing BPF programs needs root");
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(result as i32) })
}
