//! What the agent costs on a busy host, sending included.

use std::time::{Duration, Instant};

use anyhow::Result;
use unspool_testkit::{Cgroup, Receiver, Running};

use super::Bench;
use super::shares::{Part, print_shares};
use super::usage::{Usage, time_bpf};
use crate::shell::{Run, quote};
use crate::{install, javac, packages};

const MINUTES: u32 = 5;

const PARTS: [Part; 5] = [
    ("storing and sending profiles", &["unspool_export"]),
    ("naming native frames", &["Recording::take_interval"]),
    ("reading the frames of Java, Node and Python", &["Interpreter>::resolve"]),
    ("following processes and their mappings", &["unspool_sample::processes"]),
    ("waking, and taking in samples", &["Recording::advance"]),
];

/// Runs the agent on a cgroup that holds the load, and prints its cost in each minute.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["git", "perl", "python3", "xz-utils"])?;
    install::pip("agent", packages::AGENT_ORACLES)?;
    let runtimes = [javac::jdk()?, install::environment("node")?].map(|it| quote(it.join("bin")));
    let (_timing, cgroup, receiver) = (time_bpf()?, Cgroup::new(), Receiver::new());
    let load = format!(
        "PATH={}:$PATH; exec {} /usr/bin/python3 $CHECKOUT/xtask/bench/host.py",
        runtimes.join(":"),
        cgroup.enter("")
    );
    let _load = Running::until_ready(bench.script(&load));
    let agent = format!(
        "exec $UNSPOOL agent --cgroup {} --otlp {} --spool spool",
        cgroup.path.display(),
        receiver.url
    );
    let (agent, began) = (Running::new(bench.script(&agent)), Instant::now());

    println!("minute  % of one CPU  of that in BPF  MB in all  of that anonymous  files  BPF maps");
    let mut last = Usage::default();
    for minute in 1..=MINUTES {
        // Halfway through an interval, and so not while a profile is being made.
        let due = Duration::from_mins(minute.into()) + Duration::from_secs(5);
        std::thread::sleep(due.saturating_sub(began.elapsed()));
        let now @ Usage { anonymous, files, maps, .. } = Usage::of(agent.pid())?;
        let share = |seconds: f64| 100.0 * seconds / if minute == 1 { 65.0 } else { 60.0 };
        let in_bpf = share(now.bpf_cpu - last.bpf_cpu);
        let (cpu, memory) = (share(now.cpu - last.cpu) + in_bpf, now.memory());
        println!(
            "{minute:>6}{cpu:>14.3}{in_bpf:>16.3}{memory:>11.1}{anonymous:>19.1}{files:>7.1}{maps:>10.1}"
        );
        last = now;
    }
    println!("the most that it had resident, with the ring counted twice: {:.1} MB", last.peak);
    println!("the receiver has decoded {} requests", receiver.requests().len());
    println!("the time outside BPF goes to");
    let profile =
        format!("$UNSPOOL record -F 9999 -p {} -d 30 --format folded -o - 2>log", agent.pid());
    print_shares(&bench.script(&profile).read()?, &PARTS)
}
