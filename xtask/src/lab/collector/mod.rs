//! The agent, sending to real OpenTelemetry Collectors.
//!
//! One agent sends to four Collectors at once: plain and with TLS and a token, over HTTP and over
//! gRPC. It begins with a wrong token, and the Collectors are restarted on the way. In the end, each
//! must have decoded exactly the samples that the agent wrote to its own files.

mod samples;
mod server;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use unspool_testkit::{Folded, Running, eventually};

use self::samples::{Decoded, Key, Samples};
use self::server::{Collector, TOKEN, terminate};
use super::services::{Kind, PERIOD_NANOSECONDS, RECORDING, Service, Services};
use super::{Step, release};
use crate::install;
use crate::shell::{Run, command};

/// The first release that has version 1.10 of the protocol, and the newest, as in `0.MINOR`.
const RELEASES: [u32; 2] = [148, 165];
/// Each transport's flag and its port.
const TRANSPORTS: [(&str, u16); 2] = [("--otlp", 4318), ("--otlp-grpc", 4317)];

/// A step for each release.
pub fn steps() -> Vec<Step> {
    let step = |minor| Step::new(format!("collector-0.{minor}"), move |folder| run(minor, folder));
    RELEASES.map(step).into()
}

fn run(minor: u32, folder: &Path) -> Result<String> {
    install::debian(&["openssl", "python3"])?;
    let (executable, unspool) = (server::build(minor)?, release::unspool()?);
    let (mut collectors, mut flags) = (Vec::new(), Vec::new());
    for (flag, port) in TRANSPORTS {
        for (name, is_secure) in [("plain", false), ("tls", true)] {
            let own = folder.join(format!("{name}-{port}"));
            let collector = Collector::new(&executable, own, collectors.len() as u8, is_secure)?;
            flags.extend(flags_for(&collector, flag, port));
            collectors.push(collector);
        }
    }
    let mut services = Services::start(folder)?;
    let agent = Agent::start(unspool, folder, &services, &flags, "a-wrong-token")?;
    deliver(agent, &mut collectors, &mut services)?;
    mistake_ports(unspool, &folder.join("mistakes"), &collectors, &services)?;

    let written = samples::in_files(&folder.join("files"))?;
    let mut profiles = 0;
    for collector in &mut collectors {
        collector.stop()?;
        let decoded = Decoded::parse(&collector.output()?)?;
        compare(&decoded.samples, &written, &collector.folder)?;
        services.all.iter().try_for_each(|service| judge(&decoded, service))?;
        profiles = decoded.ids.len();
    }
    let stacks = written.len();
    Ok(format!("each of four decoded all {stacks} stacks of {profiles} profiles, right and once"))
}

/// The flags that send to a `port` of `collector`. The token is in the agent's own folder.
fn flags_for(collector: &Collector, flag: &str, port: u16) -> Vec<String> {
    let url = collector.url(port);
    let mut flags = vec![format!("{flag}={url}")];
    if collector.is_secure {
        flags.push(format!("--ca-cert={url}={}", collector.folder.join("ca.crt").display()));
        flags.push(format!("--token-file={url}=token"));
    }
    flags
}

/// Has the services work while the token is wrong, while all is well, and across a restart.
fn deliver(agent: Agent, collectors: &mut [Collector], services: &mut Services) -> Result<()> {
    services.work()?;
    agent.await_line(&["https://", ":4318", "401 Unauthorized", "check the URL and the cred"]);
    agent.await_line(&["https://", ":4317", "UNAUTHENTICATED", "check the URL and the cred"]);
    for collector in collectors.iter().filter(|it| it.is_secure) {
        ensure!(collector.output()?.is_empty(), "a Collector took a wrong token");
    }
    fs::write(agent.folder.join("token"), TOKEN)?;
    services.work()?;
    agent.await_empty_spool();

    collectors.iter_mut().try_for_each(Collector::stop)?;
    services.work()?;
    agent.await_line(&["http://", ":4318", "Connection refused"]);
    agent.await_line(&["http://", ":4317", "Connection refused"]);
    collectors.iter_mut().try_for_each(Collector::start)?;
    services.work()?;
    agent.await_empty_spool();

    let log = agent.log();
    ensure!(!log.contains(TOKEN) && !log.contains("wrong-token"), "the log shows a token");
    terminate(agent.process)
}

/// Checks what the agent says about the wrong transport for a port, and about a missing `s` in
/// `https`. Each Collector must be left as it was.
fn mistake_ports(
    unspool: &Path,
    folder: &Path,
    collectors: &[Collector],
    services: &Services,
) -> Result<()> {
    let (mut flags, mut expected) = (Vec::new(), Vec::new());
    for collector in &collectors[..2] {
        for (flag, port, advice) in
            [("--otlp", 4317, "so use --otlp-grpc"), ("--otlp-grpc", 4318, "use --otlp or")]
        {
            flags.extend(flags_for(collector, flag, port));
            expected.push((collector.url(port), advice));
        }
    }
    for (flag, port) in TRANSPORTS {
        let url = collectors[3].url(port).replace("https", "http");
        flags.push(format!("{flag}={url}"));
        expected.push((url, "use https://"));
    }
    let agent = Agent::start(unspool, folder, services, &flags, TOKEN)?;
    expected.iter().for_each(|(url, advice)| agent.await_line(&[url, advice, "wait in the spool"]));
    Ok(())
}

fn compare(decoded: &Samples, written: &Samples, collector: &Path) -> Result<()> {
    for key in decoded.keys().chain(written.keys()) {
        let (has, sent) = (decoded.get(key), written.get(key));
        ensure!(
            has == sent,
            "{} has {has:?} and the files {sent:?} of {key:?}",
            collector.display()
        );
    }
    Ok(())
}

/// Checks the samples of `service` against its own account, and what is known about its process.
fn judge(decoded: &Decoded, service: &Service) -> Result<()> {
    let (name, pid) = (service.name, service.process.pid());
    let own: Vec<_> =
        decoded.samples.iter().filter(|it| it.0.labels["service.name"] == name).collect();
    let host = fs::read_to_string("/proc/sys/kernel/hostname")?;
    let executable = fs::read_link(format!("/proc/{pid}/exe"))?;
    for (Key { kind, labels, .. }, _) in &own {
        let label = |key: &str| labels.get(key).map_or("", String::as_str);
        let is_right = label("host.name") == host.trim()
            && label("process.pid") == pid.to_string()
            && Path::new(label("process.executable.path")) == executable
            && label("env") == "lab"
            && !label("thread.name").is_empty()
            && label("thread.state").is_empty() == (*kind != Kind::Waits);
        ensure!(is_right, "{kind:?} of {name} has the labels {labels:?}");
    }

    let (frame_type, file) = match name {
        "python" => ("cpython", "service.py"),
        "java" => ("jvm", "Service.java"),
        _ => ("native", "native.c"),
    };
    let has = |function: &str, frame_type: &str| {
        let mut all = decoded.functions.iter();
        all.find(|it| it[..3] == [name, function, frame_type]).map(|it| (&*it[3], &*it[4]))
    };
    for kind in Kind::ALL {
        let scale = if kind == Kind::Cpu { PERIOD_NANOSECONDS } else { 1 };
        let of_kind = own.iter().filter(|(key, _)| key.kind == kind);
        let stacks = of_kind.map(|(key, value)| (key.stack.clone(), **value * scale));
        service.judge(kind, &Folded(stacks.collect()))?;
        let function = service.function(kind);
        let place = has(&function, frame_type);
        let is_right = place.is_some_and(|(found, start)| found == file && !start.is_empty());
        ensure!(is_right, "{function}, as a frame of type {frame_type}, starts at {place:?}");
    }
    ensure!(has("fsync", "native").is_some(), "{name} has no native frame of fsync");
    let in_kernel = ["__x64_sys_fsync", "__arm64_sys_fsync"].map(|it| has(it, "kernel"));
    ensure!(in_kernel != [None; 2], "{name} has no kernel frame of fsync");
    Ok(())
}

/// An agent that samples only the services.
struct Agent {
    folder: PathBuf,
    process: Running,
}

impl Agent {
    fn start(
        unspool: &Path,
        folder: &Path,
        services: &Services,
        flags: &[String],
        token: &str,
    ) -> Result<Self> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("token"), token)?;
        let mut agent = command(unspool);
        agent.arg("agent").args(RECORDING).args(flags).arg("--cgroup").arg(&services.cgroup.path);
        agent.args(["--report-interval=1s", "--label=env=lab", "--dir=files", "--spool=spool"]);
        agent.current_dir(folder).env_clear().env("UNSPOOL_LOG", "debug");
        agent.stderr(File::create(folder.join("log"))?);
        let agent = Self { folder: folder.to_owned(), process: Running::new(agent) };
        agent.await_line(&["sampling has begun"]);
        Ok(agent)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    /// Waits for a line of its log that holds all of `words`.
    fn await_line(&self, words: &[&str]) {
        let is_meant = |line: &str| words.iter().all(|word| line.contains(word));
        let what = format!("{words:?} in {}/log", self.folder.display());
        eventually(&what, || self.log().lines().any(is_meant).then_some(()));
    }

    /// Waits until every profile so far has been delivered.
    fn await_empty_spool(&self) {
        let mut find = command("find");
        find.arg(self.folder.join("spool")).args(["-ignore_readdir_race", "-name", "*.pb.gz"]);
        eventually("an empty spool", || find.read().ok().filter(String::is_empty));
    }
}
