//! What the agent keeps within bounds, and what it keeps right at an interval's end.

use unspool_testkit::{Receiver, Running, eventually};

use super::{Agent, command, workload};
use crate::record::built;

#[test]
fn a_huge_perf_map_costs_little_memory_and_no_name() {
    let (scratch, receiver) = (built("gcc", "shapes"), Receiver::new());
    // The map is in a /tmp of the program's own.
    let script = "mount -t tmpfs none /tmp && exec /proc/self/fd/3 jit 600000";
    let shapes =
        Running::new(scratch.command(&format!("exec unshare -m sh -c '{script}' 3<shapes")));
    let flags = format!("-F 99 --report-interval 300ms --otlp {} --metrics 0", receiver.url);
    let agent = Agent::start(&scratch, command(&scratch, &shapes, "", &flags));
    let memory_after_two_intervals = || {
        let so_far = agent.await_metric("unspool_export_profiles_total otlp", 0.0);
        let goal = so_far["unspool_export_profiles_total otlp"].as_f64().unwrap() + 2.0;
        let all = agent.await_metric("unspool_export_profiles_total otlp", goal);
        all["process_resident_memory_bytes"].as_f64().unwrap()
    };
    let is_named = || receiver.profiles().pop().is_some_and(|it| it.to_string().contains("jitted"));
    eventually("the name", || is_named().then_some(()));
    let before = memory_after_two_intervals();
    let (pid, name) = (shapes.pid(), "f".repeat(100));
    scratch.run(&format!("seq -f '%.0f0 10 {name}' 1000000 >>/proc/{pid}/root/tmp/perf-{pid}.map"));
    let growth = memory_after_two_intervals() - before;
    assert!(growth < 48e6 && is_named(), "{growth}");
}

#[test]
fn a_thread_that_waits_for_a_cpu_at_an_interval_s_end_is_not_asleep() {
    let ((scratch, first), receiver) = (workload(), Receiver::new());
    let second = Running::new(scratch.command("exec ./shapes plain 600000"));
    for busy in [&first, &second] {
        busy.await_work(std::time::Duration::from_millis(50));
        let cpu = "$(grep -Po 'Cpus_allowed_list:\\s*\\K\\d+' /proc/self/status)";
        scratch.run(&format!("taskset -cp {cpu} {}", busy.pid()));
    }
    let flags = format!("--off-cpu --report-interval 100ms --otlp {}", receiver.url);
    let flags = format!("-p {} {flags}", second.pid());
    let agent = Agent::start(&scratch, command(&scratch, &first, "", &flags));
    receiver.await_requests(8);
    let profiles = receiver.profiles();
    agent.stop();
    let samples = profiles.iter().flat_map(|profile| profile["samples"].as_array().unwrap());
    let states: Vec<_> = samples.map(|sample| &sample["labels"]["thread.state"]).collect();
    assert!(states.iter().all(|state| *state == "runnable"), "{states:?}");
}

#[test]
fn a_profile_is_synced_before_it_gets_its_name_and_its_folder_after() {
    let ((scratch, shapes), receiver) = (workload(), Receiver::new());
    let tracer = "strace -D -fy --seccomp-bpf -o calls -e trace=fsync,/^rename";
    let flags = format!("-F 199 --report-interval 200ms --otlp {}", receiver.url);
    let agent = Agent::start(&scratch, command(&scratch, &shapes, tracer, &flags));
    receiver.await_requests(1);
    agent.stop();
    let calls = scratch.read("calls");
    let calls: Vec<_> = calls.lines().filter(|call| call.contains("/spool/v1/")).collect();
    assert!(calls[0].contains("fsync(") && calls[0].contains("draft>"), "{calls:?}");
    assert!(calls[1].contains("rename") && calls[2].contains("-cpu>"), "{calls:?}");
}
