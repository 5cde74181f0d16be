//! The numbers of this machine's CPUs, which can have gaps.

use std::io;

/// Those that can ever be online.
pub fn possible_cpus() -> Vec<u32> {
    listed("/sys/devices/system/cpu/possible")
}

/// Calls `open` for each CPU that is online and is not among those `covered`, which it brings up to date.
pub fn for_new_cpus(
    covered: &mut Vec<u32>,
    mut open: impl FnMut(u32) -> io::Result<()>,
) -> io::Result<()> {
    let before = std::mem::replace(covered, listed("/sys/devices/system/cpu/online"));
    covered.iter().filter(|cpu| !before.contains(cpu)).try_for_each(|&cpu| match open(cpu) {
        // It has gone offline again.
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(()),
        result => result,
    })
}

fn listed(path: &str) -> Vec<u32> {
    let list = std::fs::read_to_string(path).ok();
    list.as_deref().and_then(parse_cpu_list).unwrap_or_else(|| {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        (0..rustix::thread::CpuSet::MAX_CPU as u32)
            .filter(|&cpu| allowed.is_set(cpu as usize))
            .collect()
    })
}

fn parse_cpu_list(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for part in list.trim().split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_lists_can_have_gaps() {
        assert_eq!(super::parse_cpu_list("0-2,5,8-9\n"), Some(vec![0, 1, 2, 5, 8, 9]));
        assert_eq!(super::parse_cpu_list(""), None);
    }
}
