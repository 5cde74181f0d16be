//! CPU time, wall time and peak memory of commands, and how they compare.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::Bench;
use crate::shell::{checkout, command, describe};

/// What one run of a command cost, with the children that it waited for.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// User and system time, in seconds.
    pub cpu: f64,
    /// Elapsed time, in seconds.
    pub wall: f64,
    /// The peak resident memory of its largest process, in MiB.
    pub memory: f64,
}

/// Runs a command that must succeed, and returns what it cost.
pub fn measure(command: &mut Command) -> Result<Cost> {
    let start = Instant::now();
    let child = command.spawn().with_context(|| format!("cannot start {}", describe(command)))?;
    let (status, usage) = wait(child.id())?;
    ensure!(status.success(), "{} ended with {status}", describe(command));
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok(Cost {
        cpu: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        wall: start.elapsed().as_secs_f64(),
        memory: usage.ru_maxrss as f64 / 1024.0,
    })
}

#[expect(unsafe_code, reason = "the standard library does not return a child's resource usage")]
fn wait(pid: u32) -> std::io::Result<(ExitStatus, libc::rusage)> {
    let mut status = 0;
    // SAFETY: `rusage` holds only integers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live values of the right types.
    if unsafe { libc::wait4(pid.cast_signed(), &mut status, 0, &mut usage) } < 0 {
        return Err(std::io::Error::last_os_error());
    }
    Ok((ExitStatus::from_raw(status), usage))
}

/// The median of some figures, and their range. It prints as `1.20 (1.10-1.35)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// The least.
    pub low: f64,
    /// The median.
    pub median: f64,
    /// The greatest.
    pub high: f64,
}

impl Spread {
    /// The spread of `figures`, of which there must be at least one.
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = figures.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { low: sorted[0], median, high: sorted[last] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{:.2} ({:.2}-{:.2})", self.median, self.low, self.high))
    }
}

impl Bench {
    /// A shell command in the benchmark's folder, which knows `$UNSPOOL`, `$CHECKOUT`, and `$W`
    /// for the tests' workloads. unspool's cache is `.cache` there.
    pub fn script(&self, script: &str) -> Command {
        let mut bash = command("bash");
        bash.args(["-o", "pipefail", "-c", script]).current_dir(&self.folder);
        bash.env("UNSPOOL", &self.unspool).env("CHECKOUT", checkout());
        bash.env("W", checkout().join("crates/testkit/workloads"));
        bash.env("XDG_CACHE_HOME", self.folder.join(".cache")).env_remove("DEBUGINFOD_URLS");
        bash
    }
}

/// What `tool` costs when it is put before the command `work`, less the CPU time of that work.
/// It needs Debian's `time`.
pub fn own_cost(bench: &Bench, tool: &str, work: &str) -> Result<Cost> {
    let log = std::fs::File::create(bench.folder.join("log"))?;
    let mut script = bench.script(&format!("{tool} /usr/bin/time -f '%U %S' -o times {work}"));
    let cost = measure(script.stdout(Stdio::null()).stderr(log))?;
    let times = std::fs::read_to_string(bench.folder.join("times"))?;
    let worked: f64 = times.split_whitespace().map(str::parse::<f64>).sum::<Result<_, _>>()?;
    Ok(Cost { cpu: cost.cpu - worked, ..cost })
}

/// Runs each named script `rounds` times, prints a table, and returns each one's costs.
///
/// The scripts take turns, and each ratio is to the first script in the same round, so that a
/// change in the machine's load falls on all alike. Their output goes to `log` in the folder.
pub fn compare(bench: &Bench, rounds: usize, scripts: &[(&str, &str)]) -> Result<Vec<Vec<Cost>>> {
    let log = bench.folder.join("log");
    let mut costs = vec![Vec::new(); scripts.len()];
    for _ in 0..rounds {
        for ((name, script), costs) in scripts.iter().zip(&mut costs) {
            let mut script = bench.script(script);
            script.stdout(Stdio::null()).stderr(std::fs::File::create(&log)?);
            costs.push(measure(&mut script).with_context(|| format!("{name}: {}", log.display()))?);
        }
    }
    let row = |name: &str, cells: [&dyn fmt::Display; 5]| {
        let cells: String = cells.iter().map(|cell| format!("{cell:>21}")).collect();
        println!("{name:<20}{cells}");
    };
    row("median (range)", [&"CPU s", &"CPU ratio", &"wall s", &"wall ratio", &"peak MiB"]);
    for ((name, _), own) in scripts.iter().zip(&costs) {
        let figure = |of: fn(&Cost) -> f64| Spread::of(own.iter().map(of));
        let ratio = |of: fn(&Cost) -> f64| {
            Spread::of(own.iter().zip(&costs[0]).map(|(own, first)| of(own) / of(first)))
        };
        let (cpu, wall) = (|cost: &Cost| cost.cpu, |cost: &Cost| cost.wall);
        let memory = format!("{:.0}", figure(|cost| cost.memory).median);
        row(name, [&figure(cpu), &ratio(cpu), &figure(wall), &ratio(wall), &memory]);
    }
    Ok(costs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_number_lies_between_two() {
        assert_eq!(Spread::of([9.0, 1.0, 2.0, 4.0]), Spread { low: 1.0, median: 3.0, high: 9.0 });
        assert_eq!(Spread::of([9.0, 1.0, 2.0]).median, 2.0);
    }

    #[test]
    fn counts_the_memory_of_a_grandchild() {
        let script = "dd if=/dev/zero of=/dev/null bs=64M count=1 status=none; true";
        let cost = measure(Command::new("sh").args(["-c", script])).unwrap();
        assert!(cost.memory >= 64.0 && cost.cpu > 0.0, "{cost:?}");
    }
}
