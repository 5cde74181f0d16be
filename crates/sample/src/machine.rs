//! What this machine lets this user do, and how to get the rest.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::thread::CapabilitySet;
use unspool_target::Process;

/// Why something does not work, and what would make it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// What is in the way, as a clause.
    pub cause: String,
    /// What to do, as a command to the reader.
    pub fix: String,
}

fn obstacle(cause: impl Into<String>, fix: impl Into<String>) -> Obstacle {
    Obstacle { cause: cause.into(), fix: fix.into() }
}

/// The settings that decide what unspool can do. They explain a refusal; only trying predicts one.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The kernel's release, such as `6.1.0-18-amd64`.
    pub release: String,
    /// Whether the kernel describes its own types.
    pub has_btf: bool,
    /// unspool's effective capabilities.
    pub capabilities: CapabilitySet,
    /// Whether those hold only inside a user namespace.
    pub in_user_namespace: bool,
    /// Whether a seccomp filter applies, as in most containers.
    pub has_seccomp_filter: bool,
    /// `kernel.perf_event_paranoid`, if the kernel has perf events.
    pub perf_event_paranoid: Option<i32>,
    /// `kernel.yama.ptrace_scope`, if the kernel has Yama.
    pub ptrace_scope: Option<i32>,
    /// The kernel's lockdown mode, if it has any.
    pub lockdown: Option<String>,
}

impl Machine {
    /// Reads the present settings.
    pub fn read() -> Self {
        let text = |path| std::fs::read_to_string(path).unwrap_or_default();
        let number = |path| text(path).trim().parse().ok();
        let modes = text("/sys/kernel/security/lockdown");
        let lockdown = modes.split(['[', ']']).nth(1).filter(|&mode| mode != "none");
        let users = text("/proc/self/uid_map");
        Self {
            release: rustix::system::uname().release().to_string_lossy().into_owned(),
            has_btf: Path::new("/sys/kernel/btf/vmlinux").exists(),
            capabilities: rustix::thread::capabilities(None)
                .map_or(CapabilitySet::empty(), |sets| sets.effective),
            in_user_namespace: !users.is_empty()
                && !users.split_whitespace().eq(["0", "0", "4294967295"]),
            has_seccomp_filter: text("/proc/self/status").contains("\nSeccomp:\t2"),
            perf_event_paranoid: number("/proc/sys/kernel/perf_event_paranoid"),
            ptrace_scope: number("/proc/sys/kernel/yama/ptrace_scope"),
            lockdown: lockdown.map(str::to_owned),
        }
    }

    /// Whether unspool has `capability` over the whole machine, or `CAP_SYS_ADMIN`, which covers it.
    fn has(&self, capability: CapabilitySet) -> bool {
        !self.in_user_namespace
            && (self.capabilities.contains(capability)
                || self.capabilities.contains(CapabilitySet::SYS_ADMIN))
    }

    /// Explains why the BPF walker did not load. `detail` is what libbpf said.
    pub fn explain_bpf(&self, detail: &str) -> Obstacle {
        let mut numbers = self.release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        let version: (u32, u32) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        let newer = "use Linux 5.17 or later, built with CONFIG_DEBUG_INFO_BTF";
        if !self.has_btf {
            obstacle("this kernel cannot run the BPF walker, as it has no BTF", newer)
        } else if self.in_user_namespace {
            obstacle("a user namespace cannot load BPF programs", "run unspool as root outside it")
        } else if !self.has(CapabilitySet::BPF | CapabilitySet::PERFMON) {
            let path = std::env::current_exe().unwrap_or_else(|_| "unspool".into());
            let fix =
                format!("use sudo, or run `sudo setcap cap_bpf,cap_perfmon+ep {}`", path.display());
            obstacle("unspool lacks CAP_BPF and CAP_PERFMON", fix)
        } else if self.lockdown.as_deref() == Some("confidentiality") {
            obstacle(
                "the kernel's lockdown mode is confidentiality",
                "boot with lockdown=integrity",
            )
        } else if version < (5, 17) {
            obstacle(
                format!("this kernel cannot run the BPF walker, as it is {}", self.release),
                newer,
            )
        } else if self.has_seccomp_filter && detail.contains("not permitted") {
            obstacle("a seccomp filter forbids the bpf system call", CONTAINER_FIX)
        } else {
            obstacle(
                format!("this kernel cannot run the BPF walker ({detail})"),
                "see why with UNSPOOL_LOG=debug",
            )
        }
    }

    /// Explains why `perf_event_open` gave `error` for a thread of unspool's own.
    pub fn explain_perf(&self, error: &io::Error) -> Obstacle {
        let is_refusal = error.kind() == io::ErrorKind::PermissionDenied;
        match self.perf_event_paranoid {
            None => {
                obstacle("this kernel has no perf events", "use one built with CONFIG_PERF_EVENTS")
            }
            Some(level @ 3..) if is_refusal && !self.has(CapabilitySet::SYS_ADMIN) => obstacle(
                format!("kernel.perf_event_paranoid is {level}"),
                "use sudo, or run `sudo sysctl kernel.perf_event_paranoid=2`",
            ),
            _ if self.has_seccomp_filter
                && (is_refusal || error.raw_os_error() == Some(libc::ENOSYS)) =>
            {
                obstacle("a seccomp filter forbids perf_event_open", CONTAINER_FIX)
            }
            _ => obstacle(
                format!("perf_event_open failed: {error}"),
                "use sudo, and check `ulimit -l`",
            ),
        }
    }

    /// Finds out whether unspool can trace its own child, or else any process of its own user.
    pub fn try_ptrace(&self, is_child: bool) -> Result<(), Obstacle> {
        self.ptrace_obstacle(is_child).map_or(Ok(()), Err)?;
        // Only trying shows up a security policy. Without `cat`, the settings have to do.
        let Ok(mut child) = Command::new("cat").stdin(Stdio::piped()).spawn() else {
            return Ok(());
        };
        let result = Process::new(child.id()).check_traceable();
        let _ = child.wait();
        result.map_err(|error| match self.has_seccomp_filter {
            true => obstacle(
                "a seccomp filter forbids ptrace",
                "start the container with `--cap-add SYS_PTRACE`",
            ),
            false => obstacle(format!("cannot trace a child: {error}"), "use sudo"),
        })
    }

    /// What keeps unspool from tracing a process of its own user, and its own child if `is_child`.
    fn ptrace_obstacle(&self, is_child: bool) -> Option<Obstacle> {
        let scope = self.ptrace_scope?;
        let cause = format!("kernel.yama.ptrace_scope is {scope}");
        match scope {
            3.. => Some(obstacle(cause, "set it lower in /etc/sysctl.d, and reboot")),
            _ if self.capabilities.contains(CapabilitySet::SYS_PTRACE) => None,
            _ if scope > i32::from(is_child) => {
                Some(obstacle(cause, "use sudo, or run `sudo sysctl kernel.yama.ptrace_scope=0`"))
            }
            _ => None,
        }
    }
}

const CONTAINER_FIX: &str = "start the container with `--cap-add BPF --cap-add PERFMON`, and under Podman with \
     `--security-opt seccomp=unconfined`";

#[cfg(test)]
mod tests {
    use super::*;

    fn root() -> Machine {
        Machine {
            release: "6.1.0-18-amd64".into(),
            has_btf: true,
            capabilities: CapabilitySet::all(),
            in_user_namespace: false,
            has_seccomp_filter: false,
            perf_event_paranoid: Some(3),
            ptrace_scope: Some(1),
            lockdown: None,
        }
    }

    #[test]
    fn the_first_real_obstacle_to_bpf_is_named() {
        for (machine, cause) in [
            (Machine { has_btf: false, ..root() }, "no BTF"),
            (Machine { in_user_namespace: true, ..root() }, "user namespace"),
            (Machine { capabilities: CapabilitySet::BPF, ..root() }, "CAP_PERFMON"),
            (Machine { lockdown: Some("confidentiality".into()), ..root() }, "lockdown"),
            (Machine { release: "5.10.0-9-arm64".into(), ..root() }, "it is 5.10"),
            (Machine { lockdown: Some("integrity".into()), ..root() }, "(bad program)"),
        ] {
            let found = machine.explain_bpf("bad program");
            assert!(found.cause.contains(cause), "{found:?}");
        }
    }

    #[test]
    fn yama_lets_a_user_trace_children_at_scope_one() {
        let user = |scope| Machine {
            capabilities: CapabilitySet::empty(),
            ptrace_scope: Some(scope),
            ..root()
        };
        let may = |machine: Machine| {
            [true, false].map(|is_child| machine.ptrace_obstacle(is_child).is_none())
        };
        assert_eq!([0, 1, 2].map(user).map(may), [[true, true], [true, false], [false, false]]);
        assert_eq!(may(Machine { ptrace_scope: Some(2), ..root() }), [true, true]);
        assert_eq!(may(Machine { ptrace_scope: Some(3), ..root() }), [false, false]);
    }
}
