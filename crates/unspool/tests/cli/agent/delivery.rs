//! What arrives, whatever happens to the servers and to the agent.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde_json::Value;
use unspool_testkit::{Receiver, Running, Scratch, eventually};

use super::{Agent, closed_port, command, workload};

const OFTEN: &str = "-F 199 --report-interval 300ms";
const PLAIN: &str = "main;outer;inner;spin";

/// The total of each interval that has one, by its start.
type Intervals = BTreeMap<u64, i64>;

fn in_file(path: &Path) -> (u64, i64) {
    let profile = unspool_profile::read(File::open(path).unwrap(), 1 << 30).unwrap();
    let start = profile.start.unwrap().duration_since(UNIX_EPOCH).unwrap();
    (start.as_nanos() as u64, profile.total(0))
}

fn in_folder(scratch: &Scratch) -> Intervals {
    let names = scratch.run("find out -name '*.pb.gz'");
    names.lines().map(|name| in_file(&scratch.path(name))).filter(|one| one.1 > 0).collect()
}

fn samples(profile: &Value) -> impl Iterator<Item = &Value> {
    profile["samples"].as_array().unwrap().iter()
}

/// A copy adds to its interval's total.
fn arrived(receiver: &Receiver) -> Intervals {
    let mut intervals = Intervals::new();
    for profile in receiver.profiles() {
        let (start, total) = match profile["file"].as_str() {
            Some(path) => in_file(path.as_ref()),
            None => {
                let values = samples(&profile).map(|sample| sample["value"].as_i64().unwrap());
                (profile["start"].as_u64().unwrap(), values.sum())
            }
        };
        *intervals.entry(start).or_default() += total;
    }
    intervals
}

#[test]
fn every_finished_interval_arrives_despite_503_and_kill_9() {
    let (scratch, shapes) = workload();
    let receivers = [(); 3].map(|()| Receiver::new());
    let [otlp, pyroscope, parca] = receivers.each_ref().map(|receiver| &receiver.url);
    let flags = format!("{OFTEN} --otlp {otlp} --pyroscope {pyroscope} --parca {parca} --dir out");
    let start = || Agent::start(&scratch, command(&scratch, &shapes, "", &flags));
    let await_more = |count| {
        let goal = in_folder(&scratch).len() + count;
        eventually("intervals", || (in_folder(&scratch).len() >= goal).then_some(()));
    };

    let first = start();
    for receiver in &receivers {
        receiver.await_requests(1);
        receiver.answer(r#"{"status": 503}"#);
    }
    await_more(4);
    for receiver in &receivers {
        let is_refused = |request: &Value| request["accepted"] == false;
        eventually("a refusal", || receiver.requests().into_iter().find(is_refused));
    }
    drop(first);
    let before = in_folder(&scratch);
    assert!(receivers.iter().all(|receiver| arrived(receiver).len() < before.len()));

    let second = start();
    await_more(2);
    receivers.iter().for_each(|receiver| receiver.answer("{}"));
    let backlog = in_folder(&scratch);
    for receiver in &receivers {
        eventually("the backlog", || (arrived(receiver).len() > backlog.len()).then_some(()));
    }
    let log = second.stop();
    assert!(log.contains("503 Service Unavailable; profiles wait in the spool"), "{log}");
    assert!(log.contains("is taking profiles again"), "{log}");
    assert_eq!(scratch.run("find state -name '*.pb.gz'"), "");
    let finished = in_folder(&scratch);
    for mut found in receivers.iter().map(arrived) {
        // The kill may have come between an interval's way to the spool and to the folder.
        found.retain(|start, _| finished.contains_key(start));
        assert_eq!(found, finished);
    }
}

#[test]
fn sigterm_sends_the_unfinished_interval_with_names_and_labels() {
    let (scratch, shapes) = workload();
    let (otlp, pyroscope) = (Receiver::new(), Receiver::new());
    let flags = format!(
        "--report-interval 1h --otlp {} --pyroscope {} --label team=red",
        otlp.url, pyroscope.url
    );
    let agent = Agent::start(&scratch, command(&scratch, &shapes, "", &flags));
    shapes.await_work(std::time::Duration::from_millis(600));
    let sockets = scratch.run("cat /proc/net/tcp*");
    let own = scratch.run(&format!("ls -l /proc/{}/fd", agent.process.pid()));
    let mut inodes = sockets.lines().filter_map(|line| line.split_whitespace().nth(9));
    assert!(!inodes.any(|inode| own.contains(&format!("socket:[{inode}]"))), "it listens");
    agent.stop();

    let [profile] = &otlp.profiles()[..] else { panic!("{:?}", otlp.profiles()) };
    let (host, path) = (scratch.run("uname -n"), scratch.run("realpath shapes"));
    for (key, value) in [
        ("host.name", host.trim()),
        ("process.executable.name", "shapes"),
        ("process.executable.path", path.trim()),
        ("team", "red"),
    ] {
        assert_eq!(profile["labels"][key], value, "{profile}");
    }
    assert_eq!(profile["labels"]["process.pid"], shapes.pid());
    assert_eq!(profile["period"], "52631578 cpu/nanoseconds");
    let is_whole = |stack: &str| stack.starts_with("_start;") && stack.contains(PLAIN);
    assert!(samples(profile).all(|one| is_whole(one["stack"].as_str().unwrap())), "{profile}");

    let series = &pyroscope.profiles()[0];
    assert_eq!(series["labels"]["service_name"], profile["labels"]["service.name"]);
    let top = scratch.run(&format!("go tool pprof -top {}", series["file"]));
    assert!(top.contains("Type: ") && top.contains("  spin\n"), "{top}");
    assert_eq!(arrived(&pyroscope), arrived(&otlp));
}

#[test]
fn intervals_adjoin_though_one_server_hangs_and_one_is_down() {
    let (scratch, shapes) = workload();
    let (healthy, stuck) = (Receiver::new(), Receiver::new());
    stuck.answer(r#"{"hang": true}"#);
    let (_reserved, down) = closed_port();
    let flags = format!("{OFTEN} --parca {} --pyroscope {down} --otlp {}", stuck.url, healthy.url);
    let for_ever = "UNSPOOL_PARCA_TIMEOUT=0";
    let agent = Agent::start(&scratch, command(&scratch, &shapes, for_ever, &flags));
    healthy.await_requests(6);
    let log = agent.stop();
    assert_eq!(log.matches("for the next start").count(), 2, "{log}");
    assert_eq!(log.matches("cannot send to").count(), 1, "{log}");
    assert_eq!(stuck.requests().len(), 1);

    let number = |profile: &Value, key| profile[key].as_i64().unwrap();
    let gap = |[a, b]: &[Value; 2]| number(b, "start") - number(a, "start") - number(a, "duration");
    let profiles = healthy.profiles();
    let gaps: Vec<_> = profiles.array_windows().map(gap).collect();
    // A starved program leaves an interval empty, and a starved agent reads two clocks apart.
    assert!(gaps.iter().filter(|gap| gap.abs() < 1_000_000).count() >= 3, "{gaps:?}");
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let ((scratch, shapes), receiver) = (workload(), Receiver::new());
    receiver.answer(r#"{"status": 503}"#);
    scratch.run("ln -s /dev/full log");
    let flags = format!("{OFTEN} --otlp {}", receiver.url);
    let _agent = Running::new(command(&scratch, &shapes, "", &flags));
    receiver.await_requests(1);
    receiver.answer("{}");
    eventually("the profiles", || receiver.profiles().get(1).cloned());
}

#[test]
fn a_long_wait_is_shared_out_among_the_intervals() {
    let (scratch, receiver) = (Scratch::new(), Receiver::new());
    let sleeper = scratch.start("python3 -uc 'import time; print(\"ready\"); time.sleep(1000)'");
    let variable = format!("OTEL_EXPORTER_OTLP_ENDPOINT={}", receiver.url);
    let flags = "--off-cpu --report-interval 300ms";
    let agent = Agent::start(&scratch, command(&scratch, &sleeper, &variable, flags));
    receiver.await_requests(4);
    drop(sleeper);
    assert!(agent.wait().contains("stopping, since nothing is left of process"));
    let profile = &receiver.profiles()[2];
    assert_eq!(profile["type"], "off_cpu/nanoseconds");
    let sample = samples(profile).next().unwrap();
    assert!(sample["stack"].as_str().unwrap().contains("nanosleep"), "{sample}");
    let share = sample["value"].as_f64().unwrap() / profile["duration"].as_f64().unwrap();
    assert!((0.99..1.01).contains(&share), "{profile}");
}

#[test]
fn one_agent_sends_time_waits_events_and_allocations_as_their_own_types() {
    let (scratch, otlp, pyroscope) = (Scratch::new(), Receiver::new(), Receiver::new());
    let work = "import time\nprint('ready', flush=True)\nkept = []\nwhile True:\n    \
                kept = kept[-9:] + [b'x' * 9**7]\n    sum(range(10**6))\n    time.sleep(0.01)";
    scratch.write("work.py", work);
    let target = scratch.start("/usr/bin/python3 work.py");
    let kinds = "--cpu -F 199 --off-cpu --alloc -e syscalls:sys_enter_clock_nanosleep";
    let flags = format!(
        "{kinds} --report-interval 500ms --otlp {} --pyroscope {}",
        otlp.url, pyroscope.url
    );
    let agent = Agent::start(&scratch, command(&scratch, &target, "", &flags));
    let of_type = |kind: &str| -> Vec<_> {
        otlp.profiles().into_iter().filter(|it| it["type"] == kind).collect()
    };
    let in_use = eventually("ten blocks", || {
        let sum = |profile| samples(profile).map(|it| it["value"].as_u64().unwrap()).sum::<u64>();
        of_type("inuse_space/bytes").iter().map(sum).find(|&bytes| bytes > 10 * 9u64.pow(7))
    });
    assert!(in_use < 13 * 9u64.pow(7), "{in_use}");
    for kind in [
        "samples/count",
        "off_cpu/nanoseconds",
        "alloc_space/bytes",
        "syscalls_sys_enter_clock_nanosleep/count",
    ] {
        eventually(kind, || of_type(kind).pop());
    }
    let is_memory = |profile: &serde_json::Value| profile["labels"]["__name__"] == "memory";
    let memory =
        eventually("a memory profile", || pyroscope.profiles().into_iter().find(is_memory));
    assert_eq!(memory["labels"]["__delta__"], "false");
    agent.stop();
}

#[test]
fn metrics_count_samples_exports_cost_and_what_a_stalled_agent_lost() {
    let (scratch, shapes) = workload();
    let receiver = Receiver::new();
    let flags = format!("-F 20000 --report-interval 300ms --otlp {} --metrics 0", receiver.url);
    let agent = Agent::start(&scratch, command(&scratch, &shapes, "", &flags));
    let all = agent.await_metric("unspool_export_profiles_total otlp", 2.0);
    let value = |name: &str| all[name].as_f64().unwrap_or_else(|| panic!("{name}: {all}"));
    assert!(value("unspool_samples_total") > 10.0, "{all}");
    let complete = value("unspool_complete_seconds_total");
    assert!(complete > 0.99 * value("unspool_profiled_seconds_total"), "{all}");
    assert!(value("process_cpu_seconds_total") > 0.0, "{all}");
    for name in ["process_resident_memory_bytes", "unspool_bpf_map_bytes"] {
        assert!((1e6..1e9).contains(&value(name)), "{name}: {all}");
    }

    // How long the buffer takes to fill depends on the machine.
    let mut pause = 1;
    eventually("a loss", || {
        agent.signal("STOP");
        scratch.run(&format!("sleep {pause}"));
        agent.signal("CONT");
        pause *= 2;
        let so_far = agent.await_metric("unspool_intervals_total", 0.0);
        let next = so_far["unspool_intervals_total"].as_f64().unwrap() + 2.0;
        let all = agent.await_metric("unspool_intervals_total", next);
        (all["unspool_samples_lost_total"] != 0.0).then_some(())
    });
    agent.stop();
}

#[test]
fn the_wrong_transport_for_a_port_is_named_and_loses_nothing() {
    let ((scratch, shapes), http, grpc) = (workload(), Receiver::new(), Receiver::grpc(""));
    let flags = format!("{OFTEN} --otlp {} --otlp-grpc {}", grpc.url, http.url);
    let agent = Agent::start(&scratch, command(&scratch, &shapes, "", &flags));
    for line in [
        format!("cannot send to {}: this port speaks gRPC, so use --otlp-grpc", grpc.url),
        format!("{}: this port does not answer in gRPC; if it is for HTTP", http.url),
    ] {
        eventually(&line, || scratch.read("log").contains(&line).then_some(()));
    }
    let log = agent.stop();
    assert_eq!(log.matches("for the next start").count(), 2, "{log}");
}
