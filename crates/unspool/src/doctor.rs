//! `unspool doctor`: what works on this machine, and how to get the rest.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use rustix::thread::CapabilitySet;
use unspool_alloc::Allocations;
use unspool_binary::DebugSearch;
use unspool_profile::text::printable;
use unspool_record::{Collector, Collectors, Counts, Time};
use unspool_sample::{self as sample, Backend, Counted, Machine, Obstacle, Options, Scope};
use unspool_target::Process;

use crate::stdout;

const EXAMPLES: &str = "\
Examples:
  unspool doctor          check this machine, for this user
  unspool doctor -p 4321  check access to one process too";

/// Say what works on this machine, and how to get the rest
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DoctorArgs {
    /// Check this process too; it is not stopped
    #[arg(short, long, value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Option<u32>,
}

/// A remark on something that works, or the lines that say why it does not and what to do.
type Verdict = Result<Option<String>, String>;

impl DoctorArgs {
    pub fn run(self) -> Result<ExitCode> {
        let machine = Machine::read();
        let checks = self.checks(&machine);
        stdout::print(|out| {
            for (name, value) in settings(&machine) {
                writeln!(out, "{name:<22}{}", printable(&value))?;
            }
            writeln!(out)?;
            for (command, verdict) in &checks {
                let (mark, lines) = match verdict {
                    Ok(remark) => ("works", remark.as_deref().unwrap_or_default()),
                    Err(lines) => ("fails", lines.as_str()),
                };
                writeln!(out, "{mark}  {command}")?;
                lines.lines().try_for_each(|line| writeln!(out, "         {}", printable(line)))?;
            }
            Ok(())
        })?;
        Ok(ExitCode::from(u8::from(checks.iter().any(|(_, verdict)| verdict.is_err()))))
    }

    /// Each is tried for real, through the code that the command itself uses.
    fn checks(&self, machine: &Machine) -> Vec<(String, Verdict)> {
        let (mut checks, usual) = (Vec::new(), Options::at(99));
        for backend in Backend::ALL {
            checks.push((format!("record --backend {backend}"), self.try_sampler(backend, &usual)));
        }
        let best = Backend::ALL.iter().zip(&checks).find(|(_, (_, verdict))| verdict.is_ok());
        let best = best.map(|(backend, _)| Some(format!("with the {backend} back end")));
        checks.insert(0, ("record".into(), best.ok_or_else(|| "no back end works".into())));
        checks.push((
            "record --off-cpu, record --wall".into(),
            self.try_kind(Time::wall(99, Duration::ZERO), Options::default()),
        ));
        let driver = (!unspool_gpu::has_driver()).then(|| "but there is no NVIDIA driver".into());
        let probes = self.try_kind(unspool_gpu::Gpu::default(), Options::default());
        checks.push(("record --gpu".into(), probes.map(|_| driver)));
        let allocations = Allocations::new(unspool_alloc::DEFAULT_INTERVAL);
        checks.push(("record --alloc".into(), self.try_kind(allocations, Options::default())));
        let tracepoint = Counted::find("sched:sched_switch").map_err(|error| error.to_string());
        checks.push((
            "record -e with tracepoints and probes, and --alloc -p".into(),
            tracepoint.and_then(|it| self.try_kind(Counts::new(it, None), Options::default())),
        ));
        // Whoever may load the BPF programs may sample every CPU.
        checks.push((
            "agent, and record on a cgroup, a container or the machine".into(),
            self.try_kind(Time::on_cpu(19), Options::continuous()),
        ));
        checks.push(("dump, heap and swift on a process".into(), self.try_tracing(machine)));
        let valgrind = unspool_count::find_tool().and_then(|tool| {
            Ok(Some(format!("with {} in {}", unspool_count::core_version()?, tool.display())))
        });
        checks.push(("count".into(), valgrind.map_err(|error| error.to_string())));
        checks.push(("dump, heap and swift on a core; report; diff".into(), Ok(None)));
        checks
    }

    fn try_kind(&self, kind: impl Collector + 'static, options: Options) -> Verdict {
        self.try_sampler(Backend::Bpf, Collectors::new(vec![Box::new(kind)], options).options())
    }

    fn try_sampler(&self, backend: Backend, options: &Options) -> Verdict {
        let explain = |error| match error {
            sample::Error::Unavailable(_, obstacle) => lines(obstacle),
            other => other.to_string(),
        };
        let mut sampler =
            sample::open(backend, options, &DebugSearch::default()).map_err(explain)?;
        self.pid
            .iter()
            .try_for_each(|&pid| sampler.attach(&Scope::Processes(vec![pid])))
            .map_err(explain)?;
        Ok(sampler.limits().map(str::to_owned))
    }

    fn try_tracing(&self, machine: &Machine) -> Verdict {
        if let Some(process) = self.pid.map(Process::new) {
            let readable = process.memory().map_err(|error| process.explain(error));
            readable.and_then(|_| process.check_untraced()).map_err(|error| error.to_string())?;
        }
        // Reading the process has shown that Yama allows it.
        machine.try_ptrace(self.pid.is_some()).map(|()| None).map_err(lines)
    }
}

fn lines(Obstacle { cause, fix }: Obstacle) -> String {
    format!("{cause}\nfix: {fix}")
}

fn settings(machine: &Machine) -> Vec<(&'static str, String)> {
    let useful = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
        (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE"),
        (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"),
    ];
    let held = useful.iter().filter(|(capability, _)| machine.capabilities.contains(*capability));
    let mut capabilities = held.map(|(_, name)| *name).collect::<Vec<_>>().join(" ");
    if machine.in_user_namespace && !capabilities.is_empty() {
        capabilities += ", in a user namespace";
    }
    let or_none = |text: String| if text.is_empty() { "none".to_owned() } else { text };
    let number =
        |value: Option<i32>| or_none(value.map(|value| value.to_string()).unwrap_or_default());
    let yes_or_no = |value| if value { "yes" } else { "no" }.to_owned();
    vec![
        ("kernel", format!("{} on {}", machine.release, unspool_binary::Arch::HOST)),
        ("BTF", yes_or_no(machine.has_btf)),
        ("capabilities", or_none(capabilities)),
        ("perf_event_paranoid", number(machine.perf_event_paranoid)),
        ("ptrace_scope", number(machine.ptrace_scope)),
        ("lockdown", or_none(machine.lockdown.clone().unwrap_or_default())),
        ("seccomp filter", yes_or_no(machine.has_seccomp_filter)),
    ]
}
