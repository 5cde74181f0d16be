//! The agent's requests to Pyroscope and Parca, taken by the libraries with which those take them.
//!
//! The servers themselves are not run. `xtask/lab/servers` stands in for what is behind the libraries.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;
use unspool_testkit::{Folded, Running, eventually};

use super::services::{Kind, RECORDING, Services};
use super::{Step, release};
use crate::go;
use crate::shell::{Run, command, quote};

/// The version of `grpc-web` is the one in Parca's `go.mod`. It asks for a `genproto` too old for `grpc`.
const MODULES: &[&str] = &[
    "connectrpc.com/connect v1.19.2",
    "github.com/google/pprof v0.0.0-20261118010117-084b33a85f63",
    "github.com/grafana/pyroscope/api v1.6.0",
    "github.com/improbable-eng/grpc-web v0.15.0",
    "github.com/prometheus/common v0.67.5",
    "google.golang.org/genproto v0.0.0-20261110000943-09e21b237f2c",
    "google.golang.org/grpc v1.85.0",
];

/// The most bytes that the server takes at once: more than any one stack, and less than an interval.
const LIMIT: usize = 4000;

/// The name by which both servers are queried for each [`Kind`].
const TYPES: [&str; 3] = [
    "process_cpu:cpu:nanoseconds:cpu:nanoseconds",
    "off_cpu:off_cpu:nanoseconds:cpu:nanoseconds",
    "syscalls_sys_enter_fsync:syscalls_sys_enter_fsync:count:cpu:nanoseconds",
];

/// A step for each of the two.
pub fn steps() -> Vec<Step> {
    let step = |name| Step::new(format!("collector-{name}"), move |folder| run(name, folder));
    ["pyroscope", "parca"].map(step).into()
}

fn run(protocol: &str, folder: &Path) -> Result<String> {
    let services = send(protocol, folder)?;
    let lines = fs::read_to_string(folder.join("kept"))?;
    let all: Vec<Value> =
        lines.lines().skip(1).map(serde_json::from_str).collect::<Result<_, _>>()?;
    let (refused, profiles): (Vec<_>, Vec<_>) =
        all.iter().partition(|it| it["type"] == "too large");
    ensure!(!refused.is_empty(), "no request was over the server's limit");

    // A server keeps only one profile of a series for each moment.
    let place = |it: &&Value| format!("{} {} {}", it["type"], it["labels"], it["milliseconds"]);
    let places: BTreeSet<_> = profiles.iter().map(place).collect();
    ensure!(places.len() == profiles.len(), "two profiles have the same series and moment");

    let host = fs::read_to_string("/proc/sys/kernel/hostname")?;
    for service in &services.all {
        let own = profiles.iter().filter(|it| it["labels"]["service_name"] == service.name);
        let executable = fs::read_link(format!("/proc/{}/exe", service.process.pid()))?;
        for labels in own.clone().map(|it| &it["labels"]) {
            let is_right = labels["host_name"] == host.trim()
                && labels["executable"].as_str() == executable.to_str()
                && labels["team_name"] == "red";
            ensure!(is_right, "{} has the labels {labels}", service.name);
        }
        for (kind, name) in Kind::ALL.into_iter().zip(TYPES) {
            let of_kind = own.clone().filter(|it| it["type"] == name);
            let folded: String = of_kind.filter_map(|it| it["folded"].as_str()).collect();
            service.judge(kind, &Folded::parse(&folded))?;
        }
    }
    Ok(format!(
        "{} profiles have the right stacks, totals and labels, after {} requests were halved",
        profiles.len(),
        refused.len()
    ))
}

/// Has the agent send some work of the services to a server, which writes the file `kept`.
fn send(protocol: &str, folder: &Path) -> Result<Services> {
    let modules: Vec<_> = MODULES.iter().map(|&module| module.to_owned()).collect();
    let server = quote(go::build("servers", include_str!("../../lab/servers/main.go"), &modules)?);
    let unspool = release::unspool()?;
    let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();

    let mut shell = command("sh");
    shell.args(["-c", &format!("exec {server} {protocol} {LIMIT} >kept")]).current_dir(folder);
    let _server = Running::new(shell);
    let url = eventually("the server", || read("kept").strip_suffix('\n').map(str::to_owned));

    let mut services = Services::start(folder)?;
    let mut agent = command(unspool);
    agent.args(["agent", &format!("--{protocol}"), &url, "--label", "team.name=red"]);
    agent.args(RECORDING).args(["--report-interval", "2s", "--spool", "spool", "--cgroup"]);
    agent.arg(&services.cgroup.path).current_dir(folder).env_clear().env("UNSPOOL_LOG", "debug");
    agent.stderr(File::create(folder.join("log"))?);
    let mut agent = Running::new(agent);
    eventually("the agent", || read("log").contains("sampling has begun").then_some(()));

    (0..4).try_for_each(|_| services.work())?;
    command("kill").arg(agent.pid().to_string()).run()?;
    let status = agent.child.wait()?;
    ensure!(status.success(), "the agent ended with {status}: see {}", folder.display());
    Ok(services)
}
