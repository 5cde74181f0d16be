//! Three services for the agent to sample, which keep their own accounts: native, Python and Java.
//!
//! Their sources are in `xtask/lab/services`. For each line of its input, a service does one round:
//! `serve` calls `burn` for 0.25 s of CPU time, `nap` for a sleep of 1.2 s, and `save` for ten calls
//! of `fsync`. It then prints the nanoseconds of the first two, and the number of calls.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use unspool_testkit::{Cgroup, Folded, Running};

use crate::javac;
use crate::shell::{Run, checkout, command, quote};

/// The flags with which the agent records each [`Kind`].
pub const RECORDING: &[&str] =
    &["-F", "99", "--cpu", "--off-cpu", "-e", "syscalls:sys_enter_fsync", "-c", "1"];
/// The CPU time that one of its samples stands for.
pub const PERIOD_NANOSECONDS: u64 = 1_000_000_000 / 99;

/// What a service keeps an account of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// CPU time, in nanoseconds.
    Cpu,
    /// Sleep, in nanoseconds.
    Waits,
    /// Calls of `fsync`.
    Events,
}

impl Kind {
    /// In the order of a service's account.
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Waits, Self::Events];
}

/// One of the three.
pub struct Service {
    /// Its `OTEL_SERVICE_NAME`: `native`, `python` or `java`.
    pub name: &'static str,
    /// Its process.
    pub process: Running,
    /// What precedes the names of its functions.
    prefix: &'static str,
    /// The sum of its rounds, for each kind.
    account: [u64; 3],
}

/// All three, alone in a cgroup.
pub struct Services {
    /// The services.
    pub all: Vec<Service>,
    /// What to give to the agent's `--cgroup`.
    pub cgroup: Cgroup,
}

impl Services {
    /// Builds and starts them in `folder`. They are idle until [`Self::work`].
    pub fn start(folder: &Path) -> Result<Self> {
        let (sources, jdk) = (quote(checkout().join("xtask/lab/services")), quote(javac::jdk()?));
        let build = format!(
            "gcc -g -O1 -fno-inline -fomit-frame-pointer {sources}/native.c -o native
            {jdk}/bin/javac -d . {sources}/Service.java"
        );
        command("sh").args(["-ec", &build]).current_dir(folder).run()?;
        let cgroup = Cgroup::new();
        let start = |(name, prefix, program): (_, _, String)| {
            let mut shell = command("sh");
            shell.args(["-c", &format!("exec {} {program}", cgroup.enter(name))]);
            shell.current_dir(folder).env("OTEL_SERVICE_NAME", name).stdin(Stdio::piped());
            Service { name, process: Running::until_ready(shell), prefix, account: [0; 3] }
        };
        let all = [
            ("native", "", "./native".to_owned()),
            ("python", "", format!("/usr/bin/python3 {sources}/service.py")),
            ("java", "Service.", format!("{jdk}/bin/java -XX:+UseSerialGC -cp . Service")),
        ];
        Ok(Self { all: all.map(start).into(), cgroup })
    }

    /// Has each do one round, and waits until all have finished.
    pub fn work(&mut self) -> Result<()> {
        for service in &mut self.all {
            service.process.child.stdin.as_mut().context("no input")?.write_all(b"\n")?;
        }
        for service in &mut self.all {
            let line = service.process.line();
            for (sum, figure) in service.account.iter_mut().zip(line.split(' ')) {
                *sum += figure.parse::<u64>().with_context(|| format!("{} ended", service.name))?;
            }
        }
        Ok(())
    }
}

impl Service {
    /// The name of the function in which it does work of this `kind`.
    pub fn function(&self, kind: Kind) -> String {
        format!("{}{}", self.prefix, ["burn", "nap", "save"][kind as usize])
    }

    /// Compares `stacks` with its own account. They are its stacks of one `kind`, with plain names.
    pub fn judge(&self, kind: Kind, stacks: &Folded) -> Result<()> {
        let (Self { name, prefix, .. }, function) = (self, self.function(kind));
        let complete = stacks.with(&function).complete();
        let right = complete.with(&format!("{prefix}main * {prefix}serve * {function}")).total();
        ensure!(right == complete.total(), "{name} has wrong callers of {function}:\n{complete}");
        let own = self.account[kind as usize];
        // CPU time is sampled, waits are measured, and events are counted.
        let margin = [own / 4, own / 20, 0][kind as usize];
        ensure!(
            own > 0 && right.abs_diff(own) <= margin,
            "{kind:?} in {function} of {name} came to {right}, but it counted {own}:\n{stacks}"
        );
        Ok(())
    }
}
