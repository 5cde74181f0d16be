//! What is recorded and when, and what it goes with.

use super::{PRODUCER, UNSPOOL, assert_says, built, launched, record, saved};
use crate::AS_NOBODY;
use crate::record::RECORD;

#[test]
fn python_frames_stand_between_main_and_the_kernel() {
    let scratch = built();
    record(&scratch, "--gpu env LD_LIBRARY_PATH=. python3 $W/gpu/train.py");
    let stacks = saved(&scratch, "");
    let chain = "^ _start * <module>* * train* * forward* * stand_in_launch cudaLaunchKernel gemm";
    assert_eq!((stacks.with(chain).total(), stacks.total()), (600, 600), "{stacks}");
}

#[test]
fn pprof_reads_the_time_and_the_labels() {
    let scratch = built();
    record(&scratch, &format!("--gpu {PRODUCER} init name,gemm push,step kernel,100,2500"));
    let pprof = |flags| scratch.run(&format!("go tool pprof {flags} out.pb.gz"));
    assert_says(&pprof("-top"), "250us   100%   100%      250us   100%  gemm");
    assert_says(&pprof("-tags"), "gpu.range: Total 250us");
}

#[test]
fn the_profiler_calls_pause_and_resume() {
    let scratch = built();
    let steps = "init name,a kernel,1,1000 start name,b kernel,1,2000 stop name,c kernel,1,4000 \
                 start name,d kernel,1,8000";
    record(&scratch, &format!("--gpu {PRODUCER} {steps}"));
    assert_eq!(saved(&scratch, "").total(), 11);
    record(&scratch, &format!("--gpu-start-paused {PRODUCER} {steps}"));
    assert_eq!(launched(&saved(&scratch, "")), ["cudaLaunchKernel;b 2", "cudaLaunchKernel;d 8"]);
    let summary = record(&scratch, &format!("--gpu-start-paused {PRODUCER} init kernel,1,1000"));
    assert_says(&summary, "no work ran after cudaProfilerStart");
}

#[test]
fn a_pause_leaves_cupti_timing_and_goes_by_the_order_of_calls() {
    let scratch = built();
    // Every record comes at the exit, long after the calls.
    let steps = "init hold,1 name,a kernel,1,1000 stop timed,1 name,b kernel,1,2000 start \
                 name,c kernel,1,4000 stop name,d kernel,1,8000";
    record(&scratch, &format!("--gpu {PRODUCER} {steps}"));
    assert_eq!(launched(&saved(&scratch, "")), ["cudaLaunchKernel;a 1", "cudaLaunchKernel;c 4"]);
}

#[test]
fn work_during_the_delay_is_left_out() {
    let scratch = built();
    let steps = "init name,early kernel,5,1000 timed,1 name,late kernel,3,1000";
    record(&scratch, &format!("--gpu --delay 4 {PRODUCER} {steps}"));
    assert_eq!(launched(&saved(&scratch, "")), ["cudaLaunchKernel;late 3"]);
}

#[test]
fn work_is_labelled_with_the_ranges_that_are_open() {
    let scratch = built();
    let steps = "push,epoch init kernel,1,1000 push-in,lib,layer push,step kernel,2,1000 \
                 pop-in,lib kernel,4,1000 pop pop kernel,8,1000";
    record(&scratch, &format!("--gpu {PRODUCER} {steps}"));
    let time = |range| saved(&scratch, &format!("--label gpu.range={range}")).total();
    assert_eq!(["epoch", "epoch/layer/step", "epoch/step"].map(time), [1, 2, 4]);
    assert_eq!(saved(&scratch, "").total(), 15);
}

#[test]
fn ranges_that_do_not_fit_are_marked_as_cut() {
    let scratch = built();
    let (long, deep) = ("x".repeat(200), "push,a ".repeat(17));
    let steps =
        format!("init push,{long} kernel,1,1000 pop {deep} kernel,2,1000 pop kernel,4,1000");
    record(&scratch, &format!("--gpu {PRODUCER} {steps}"));
    let time = |range| saved(&scratch, &format!("--label gpu.range={range}")).total();
    let full = ["a"; 16].join("/");
    assert_eq!([format!("{}…", &long[..116]), format!("{full}/…"), full].map(time), [1, 2, 4]);
}

#[test]
fn wall_time_is_recorded_beside_it() {
    let scratch = built();
    let summary =
        record(&scratch, &format!("--gpu --wall {PRODUCER} init kernel,9,1000 sleep,300"));
    assert_says(&summary, " asleep");
    assert_eq!(saved(&scratch, "").total(), 9);
    assert!(saved(&scratch, "--metric wall").with("main step * usleep").total() >= 290_000);
}

#[test]
fn children_are_followed_whatever_their_user() {
    let scratch = built();
    let script = format!(
        "{PRODUCER} init kernel,1,1000 fork kernel,2,1000 & {AS_NOBODY} {PRODUCER} init kernel,4,1000; wait"
    );
    scratch.run("chmod 755 .; mkdir tmp");
    scratch.run(&format!("TMPDIR=$PWD/tmp {RECORD} --gpu -o out.pb.gz sh -c '{script}'"));
    assert_eq!(saved(&scratch, "").with("main step large_frame").total(), 7);
    assert_eq!(scratch.run("ls -A tmp"), "", "the shim is left behind");
}

#[test]
fn another_injected_library_still_runs() {
    let scratch = built();
    scratch.write("other.c", "#include <stdio.h>\nint InitializeInjection(){return puts(\"hi\");}");
    scratch.build("gcc -shared -fPIC other.c -o other.so");
    let record = format!("{RECORD} --gpu -o out.pb.gz {PRODUCER} init kernel,1,1000");
    assert_eq!(scratch.run(&format!("CUDA_INJECTION64_PATH=./other.so {record}")), "hi\n");
    assert_eq!(saved(&scratch, "").total(), 1);
}

#[test]
fn a_sample_that_interrupts_a_launchs_walk_spoils_neither() {
    let scratch = built();
    record(&scratch, &format!("--gpu -F 9999 {PRODUCER} init threads,5000,1000"));
    let (time, samples) = (saved(&scratch, ""), saved(&scratch, "--metric samples"));
    let chain = "worker large_frame caller stand_in_launch";
    assert_eq!((time.complete().with(chain).total(), time.total()), (20_000, 20_000), "{time}");
    samples.with("bpf_*").assert_chain("stand_in_launch", chain);
}

#[test]
fn diff_does_not_take_measured_time_for_sampling_noise() {
    let scratch = built();
    record(
        &scratch,
        &format!("--gpu {PRODUCER} init kernel,100,1000 && mv out.pb.gz before.pb.gz"),
    );
    record(&scratch, &format!("--gpu {PRODUCER} init kernel,200,1000"));
    let changes = scratch.run(&format!("{UNSPOOL} diff before.pb.gz out.pb.gz"));
    assert_says(&changes, "(+100.00 µs, +100.0%)");
}

#[test]
fn cupti_is_found_beside_the_runtime_from_pypi() {
    let scratch = built();
    scratch.build(
        "mkdir -p cuda_runtime/lib cuda_cupti/lib; mv libcupti.so.13 cuda_cupti/lib/libcupti.so.12
         gcc -shared -x c /dev/null -o cuda_runtime/lib/libcudart.so.12",
    );
    let runtime = "LD_PRELOAD=$PWD/cuda_runtime/lib/libcudart.so.12";
    record(&scratch, &format!("--gpu env {runtime} ./producer init kernel,2,1000"));
    assert_eq!(saved(&scratch, "").total(), 2);
}
