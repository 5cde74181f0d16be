//! What goes missing is counted, and its time is kept wherever that is known.

use unspool_testkit::Folded;

use super::{PRODUCER, assert_says, built, launched, record, saved, until_exists};
use crate::record::{RECORD, start};

#[test]
fn a_full_ring_costs_stacks_and_no_time() {
    let scratch = built();
    let steps = "init kernel,1,1000 touch,warm await,stopped kernel,125000,1000 flushed \
                 hold,1 name,late kernel,50,1000 touch,full await,resumed";
    let mut recorder = start(&scratch, &format!("--gpu {PRODUCER} {steps}"));
    let (pid, warm, full) = (recorder.pid(), until_exists("warm"), until_exists("full"));
    scratch.run(&format!(
        "{warm}; kill -STOP {pid}; touch stopped; {full}; kill -CONT {pid}; \
         until grep -q 'State:.S' /proc/{pid}/status; do sleep 0.05; done; touch resumed"
    ));
    let summary =
        std::iter::from_fn(|| Some(recorder.line()).filter(|it| !it.starts_with("wrote")));
    let summary = summary.take(1000).collect::<Vec<_>>().join("\n");
    assert!(recorder.child.wait().unwrap().success());

    let stacks = Folded::parse(&scratch.read("out.folded"));
    assert_eq!(stacks.total(), 125_051, "{stacks}");
    assert_eq!(stacks.incomplete("launch-lost").with("late").total(), 50, "{stacks}");
    assert!(stacks.incomplete("execution-lost").total() > 0, "{stacks}");
    assert_says(&summary, "GPU: 125,051 launches, ");
    assert!(!summary.contains("launches, 0 lost"), "{summary}");
    assert_says(&summary, "launches and messages that the kernel could not deliver: ");
    assert_says(&summary, "executions lost on the way, whose time is kept: ");
    assert_says(&summary, "launch-lost: launches came faster");
}

#[test]
fn what_cupti_drops_or_never_announces_is_counted() {
    let scratch = built();
    let steps = "init name,k kernel,1,1000 unfollowed,2,3000 hold,1 drop,1 kernel,4,1000 drop,0 \
                 untimed,1 kernel,5,1000";
    let summary = record(&scratch, &format!("--gpu {PRODUCER} {steps}"));
    let expected = ["[incomplete: launch-not-seen];[memset] 6", "cudaLaunchKernel;k 1"];
    assert_eq!(launched(&saved(&scratch, "")), expected);
    assert_says(&summary, "executions dropped by CUPTI, whose time is unknown: 4\n");
    assert_says(&summary, "executions that CUPTI did not time: 5\n");
    assert_says(&summary, "GPU 0: at least 7.00 µs busy");
}

#[test]
fn a_killed_process_keeps_what_it_had_reported() {
    let scratch = built();
    let steps = "init kernel,3,1000 flushed hold,1 kernel,4,1000 die";
    let output = scratch.try_run(&format!("{RECORD} --gpu -o out.pb.gz {PRODUCER} {steps}"));
    assert_eq!(output.status.code(), Some(137));
    let summary = String::from_utf8_lossy(&output.stderr);
    assert_says(&summary, "GPU: 7 launches, 0 lost; 3 executions");
    assert_says(&summary, "processes that did not report their last work: 1\n");
}

#[test]
fn a_program_that_closes_the_socket_is_recorded_again() {
    let scratch = built();
    let steps = "init name,a kernel,1,1000 flushed close timed,0 timed,1 name,b kernel,2,1000";
    record(&scratch, &format!("--gpu {PRODUCER} {steps}"));
    assert_eq!(launched(&saved(&scratch, "")), ["cudaLaunchKernel;a 1", "cudaLaunchKernel;b 2"]);
}

#[test]
fn a_program_outlives_a_killed_unspool() {
    let scratch = built();
    let steps = "init kernel,1,1000 touch,warm timed,0 kernel,1000,1000 touch,done";
    let (warm, done) = (until_exists("warm"), until_exists("done"));
    let record = format!("TMPDIR=$PWD {RECORD} --gpu -o out.pb.gz {PRODUCER} {steps}");
    scratch.run(&format!("{record} & {warm} && kill -KILL $! && {done}"));
}

#[test]
fn a_process_that_is_not_being_recorded_is_refused() {
    let scratch = built();
    let command =
        format!("echo $CUDA_INJECTION64_PATH >draft; mv draft path; {}", until_exists("done"));
    scratch.write("command", command + &format!("; {PRODUCER} init name,own kernel,1,1000"));
    let stranger = format!("CUDA_INJECTION64_PATH=$(cat path) {PRODUCER} init kernel,9,1000");
    let stranger = format!("({}; {stranger}; touch done) &", until_exists("path"));
    let summary = scratch.run(&format!("{stranger} {RECORD} --gpu -o out.pb.gz sh command 2>&1"));
    assert_says(&summary, "calls refused, from processes that are not being recorded: ");
    assert_eq!(launched(&saved(&scratch, "")), ["cudaLaunchKernel;own 1"]);
}

#[test]
fn the_first_launch_waits_for_unspool_and_not_for_ever() {
    let scratch = built();
    let steps = "init timed,1 touch,warm await,stopped kernel,3,1000 touch,done";
    let (warm, done) = (until_exists("warm"), until_exists("done"));
    let record = format!("{RECORD} --gpu -o out.pb.gz {PRODUCER} {steps}");
    scratch.run(&format!(
        "{record} & {warm}; kill -STOP $!; touch stopped; {done}; kill -CONT $!; wait $!"
    ));
    let time = |name| scratch.path(name).metadata().unwrap().modified().unwrap();
    let waited = time("done").duration_since(time("stopped")).unwrap().as_secs();
    assert!((4..250).contains(&waited), "{waited} s");
    assert_eq!(saved(&scratch, "").with("^ _start * main step large_frame caller").total(), 3);
}
