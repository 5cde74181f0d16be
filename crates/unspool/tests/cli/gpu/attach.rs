//! Processes that are already running.

use unspool_testkit::{Cgroup, Running, Scratch};

use super::{PRODUCER, UNSPOOL, assert_says, built, launched, record, until_exists};
use crate::record::during;

fn start(scratch: &Scratch, wrapper: &str, steps: &str) -> Running {
    scratch.start(&format!("{wrapper} env $({UNSPOOL} gpu-shim shim) {PRODUCER} {steps}"))
}

#[test]
fn a_process_is_recorded_twice_and_left_alone_in_between() {
    let scratch = built();
    let steps = "init push,all kernel,1,1000 say,ready \
                 timed,1 name,a hold,1 kernel,2,1000 touch,a timed,0 kernel,4,1000 say,between \
                 timed,1 name,b kernel,8,1000 touch,b timed,0 say,done";
    let mut producer = start(&scratch, "", steps);
    let target = format!("--gpu -p {}", producer.pid());
    assert_eq!(launched(&during(&scratch, &target, &until_exists("a"))), ["cudaLaunchKernel;a 2"]);
    assert_eq!(producer.line(), "between");
    assert_eq!(launched(&during(&scratch, &target, &until_exists("b"))), ["cudaLaunchKernel;b 8"]);
    assert_eq!(producer.line(), "done");
}

#[test]
fn a_process_that_has_yet_to_start_cuda_loses_no_launch() {
    let scratch = built();
    let producer =
        start(&scratch, "", "say,ready await,go init kernel,3,1000 touch,done await,end");
    let work = format!("touch go; {}", until_exists("done"));
    let stacks = during(&scratch, &format!("--gpu -p {}", producer.pid()), &work);
    assert_eq!(stacks.with("^ _start * main step large_frame caller").total(), 3, "{stacks}");
}

#[test]
fn a_later_child_is_probed_and_a_bystander_is_not() {
    let scratch = built();
    let bystander = start(&scratch, "", "init say,ready await,end");
    let child = format!("{PRODUCER} init timed,1 kernel,3,1000 touch,done");
    let parent = format!("sh -c 'echo ready; until test -e go; do sleep 0.1; done; {child}; true'");
    let parent = scratch.start(&format!("env $({UNSPOOL} gpu-shim shim) {parent}"));
    // A breakpoint makes a page of code private.
    let changed_code = format!(
        "grep -A12 'r-xp.*libunspool_gpu' /proc/{}/smaps | grep Anonymous: >changed",
        bystander.pid()
    );
    let work = format!("touch go; {}; {changed_code}", until_exists("done"));
    let stacks = during(&scratch, &format!("--gpu -p {}", parent.pid()), &work);
    assert_eq!(stacks.with("^ _start * main step large_frame caller").total(), 3, "{stacks}");
    assert!(scratch.read("changed").ends_with(" 0 kB\n"), "{}", scratch.read("changed"));
}

#[test]
fn a_container_with_its_own_network_and_ids_is_reached() {
    let (scratch, cgroup) = (built(), Cgroup::new());
    let wrapper =
        format!("{} unshare --net --pid --fork --kill-child --mount-proc", cgroup.enter(""));
    let steps = "init say,ready timed,1 kernel,3,1000 touch,done await,end";
    let _producer = start(&scratch, &wrapper, steps);
    let target = format!("--gpu --cgroup {}", cgroup.path.display());
    let stacks = during(&scratch, &target, &until_exists("done"));
    assert_eq!(stacks.with("^ _start * main step large_frame caller").total(), 3, "{stacks}");
}

#[test]
fn a_process_without_the_shim_gets_advice_and_a_cpu_profile() {
    let scratch = built();
    let producer = scratch.start("./producer init say,ready spin,600000");
    let summary = record(&scratch, &format!("--gpu -d 1 -p {}", producer.pid()));
    assert_says(&summary, "was started without the shim; start it with the variables that");
    assert!(super::saved(&scratch, "").with("main step spin").total() > 0);
}

#[test]
fn the_shim_needs_no_symbol_versions_and_exports_only_its_entries() {
    let scratch = Scratch::new();
    scratch.run(&format!("{UNSPOOL} gpu-shim ."));
    assert_says(&scratch.run("readelf -V libunspool_gpu.so"), "No version information");
    let exported = scratch.run("nm -D --defined-only -j libunspool_gpu.so");
    assert_eq!(exported, "InitializeInjection\nInitializeInjectionNvtx2\nunspool_gpu_protocol\n");
}
