//! Without a working CUPTI there is a clear message, and the CPU's profile.

use super::{PRODUCER, assert_says, built, record, saved};
use crate::record::RECORD;

#[test]
fn each_obstacle_is_named_and_the_cpu_is_still_recorded() {
    let scratch = built();
    let real = "UNSPOOL_CUPTI=$UNSPOOL_DEV_CACHE";
    let no_driver = "it needs an NVIDIA driver at least as new as itself";
    for (setting, message) in [
        ("LD_LIBRARY_PATH=. STAND_IN_VERSION=990000", "has the unknown CUPTI version 990000"),
        ("LD_LIBRARY_PATH=. STAND_IN_SUBSCRIBED=1", "CUPTI already has a subscriber"),
        ("UNSPOOL_CUPTI=/nowhere.so", "cannot load UNSPOOL_CUPTI: /nowhere.so"),
        ("UNSPOOL_CUPTI=./libcuda.so.1", "libcuda.so.1 is not CUPTI"),
        // NVIDIA's own library, which finds the stand-in where the driver should be.
        (&format!("{real}/cuda-12/nvidia/cuda_cupti/lib/libcupti.so.12"), no_driver),
        (&format!("{real}/cuda-13/nvidia/cu13/lib/libcupti.so.13"), no_driver),
        // On a machine that has CUPTI installed, that one is found and has no driver either.
        ("LD_LIBRARY_PATH= CUDA_HOME=/nowhere", "libcupti.so"),
    ] {
        let summary =
            record(&scratch, &format!("--gpu env {setting} ./producer init kernel,1,1 spin,100"));
        let warnings: Vec<_> =
            summary.lines().filter(|line| line.contains("warning: GPU")).collect();
        assert!(matches!(warnings[..], [one] if one.contains(message)), "{setting}: {summary}");
        assert!(saved(&scratch, "").with("main step spin").total() > 0, "{setting}");
    }
}

#[test]
fn every_error_is_reported_and_after_a_fatal_one_cupti_is_left_alone() {
    let scratch = built();
    let steps = "init kernel,3,1000 no-flush,1 flushed no-flush,0 flushed notify,3,slow \
                 notify,2,shaken notify,1,broken kernel,5,1000 spin,100";
    for flag in ["--gpu", "--gpu-pc-sampling"] {
        let summary = record(&scratch, &format!("{flag} {PRODUCER} {steps}"));
        assert_says(&summary, "CUPTI cannot hand over the GPU's finished work");
        assert_says(&summary, "CUPTI reports a warning (a stand-in's error: slow)");
        assert_says(&summary, "CUPTI reports an error (a stand-in's error: shaken)");
        assert_says(&summary, "CUPTI has shut down after a fatal error");
        assert_eq!(saved(&scratch, "").total(), 3);
    }
}

#[test]
fn a_program_that_never_starts_cuda_is_told_why() {
    let scratch = built();
    let has_driver = std::path::Path::new("/dev/nvidiactl").exists();
    let why = if has_driver { "no process started CUDA" } else { "has no NVIDIA driver" };
    assert_says(&record(&scratch, "--gpu ./producer spin,100"), why);
    assert!(saved(&scratch, "").with("main step spin").total() > 0);
}

#[test]
fn without_bpf_it_fails_before_the_command_runs() {
    let scratch = unspool_testkit::Scratch::new();
    let powerless = "setpriv --bounding-set -all --inh-caps -all";
    for (script, message) in [
        (format!("{powerless} {RECORD}"), "cannot use the bpf back end"),
        (format!("{RECORD} --backend perf"), "only the bpf back end can take the stacks of GPU"),
    ] {
        let output = scratch.try_run(&format!("{script} --gpu -o out.folded touch ran"));
        assert_says(&String::from_utf8_lossy(&output.stderr), message);
        assert_eq!((output.status.code(), scratch.run("ls")), (Some(125), String::new()));
    }
}
