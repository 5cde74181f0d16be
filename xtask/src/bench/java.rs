//! What it costs to record javac, and what the agent needs for ten JVMs.

use std::time::Duration;

use anyhow::Result;
use unspool_testkit::{Cgroup, Running};

use super::Bench;
use super::measure::{Spread, compare, own_cost};
use super::usage::Usage;
use crate::shell::{Run, quote};
use crate::{install, javac};

const ROUNDS: usize = 5;
const JVMS: usize = 10;
const AGENT_TIME: Duration = Duration::from_mins(3);

/// Prints the CPU time of a compile with and without unspool, and the agent's memory.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["time"])?;
    let compile = javac::prepare(&bench.folder)?;
    let record = "$UNSPOOL record -F 499 -o out.pb.gz --";
    compare(bench, ROUNDS, &[("javac", &compile), ("recorded", &format!("{record} {compile}"))])?;
    // A compile's time varies by more than the recording adds, so unspool's own is shown too.
    let own = (0..ROUNDS).map(|_| Ok(own_cost(bench, record, &compile)?.cpu));
    println!(
        "of that, CPU s in unspool's process: {}",
        Spread::of(own.collect::<Result<Vec<_>>>()?)
    );

    let (cgroup, java) = (Cgroup::new(), quote(javac::jdk()?.join("bin/java")));
    let service =
        format!("exec {} {java} -Xmx200m $CHECKOUT/xtask/bench/Service.java", cgroup.enter(""));
    let _services: Vec<_> =
        (0..JVMS).map(|_| Running::until_ready(bench.script(&service))).collect();
    let agent = format!("exec $UNSPOOL agent --cgroup {} --dir profiles", cgroup.path.display());
    let agent = Running::new(bench.script(&agent));
    std::thread::sleep(AGENT_TIME);
    let usage = Usage::of(agent.pid())?;
    println!("the agent with {JVMS} busy JVMs: {:.1} MB with its maps", usage.memory());
    bench.script("$UNSPOOL report $(find profiles -name '*.pb.gz') | sed -n 1,3p").run()
}
