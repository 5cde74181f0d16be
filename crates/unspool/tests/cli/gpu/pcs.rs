//! PC samples in a real cubin, below the kernel's frame.

use unspool_testkit::Scratch;

use super::{PRODUCER, SCALE, assert_says, built, record, saved, tails};

const NVCC: &str = "$UNSPOOL_DEV_CACHE/cuda-13/nvidia/cu13/bin";

/// The offset of the first instruction of this kind in `kernel`, as NVIDIA's disassembler has it.
fn offset(scratch: &Scratch, kernel: &str, instruction: &str) -> String {
    let code = scratch.run(&format!("{NVCC}/nvdisasm -c lines.cubin"));
    let mut lines = code.lines().skip_while(|line| *line != format!("{kernel}:"));
    let line = lines.find(|line| line.contains(instruction)).unwrap();
    format!("0x{}", line.split('*').nth(1).unwrap())
}

fn with_cubins() -> Scratch {
    let scratch = built();
    let nvcc = format!("{NVCC}/nvcc -cubin -arch=sm_90 $W/gpu/kernels.cu");
    scratch.build(&format!("{nvcc} -lineinfo -o lines.cubin && {nvcc} -o plain.cubin"));
    scratch
}

#[test]
fn a_kernels_time_is_shared_out_among_its_lines() {
    let scratch = with_cubins();
    let (scale, settle) = ("_Z5scalePff", "_Z6settlePf");
    let [load, sine] = ["LDG", "MUFU.SIN"].map(|it| offset(&scratch, scale, it));
    let exponent = offset(&scratch, settle, "MUFU.EX2");
    let steps = format!(
        "init load,lines.cubin kernel,10,10100 graph,1,4000 name,{settle} kernel,1,9000 \
         name,unsampled kernel,1,2000 pc,{scale},{load},long_scoreboard,30 \
         pc,{scale},{sine},selected,10 pc,{settle},{exponent},selected,5 \
         stop pc,{scale},{sine},selected,1000 start"
    );
    let summary = record(&scratch, &format!("--gpu-pc-sampling {PRODUCER} {steps}"));
    assert_says(&summary, "kernels ran one at a time, as PC sampling needs; a kernel's lines have");
    assert!(!summary.contains("warning: GPU"), "{summary}");

    let waits = format!("{SCALE};kernels.cu:12;[stall: long_scoreboard]");
    let inlined = format!("{SCALE};square(float);kernels.cu:4;[issued]");
    let called = "settle(float*);damp(float);kernels.cu:8;[issued]";
    let time = saved(&scratch, "").with("^ _start * main step large_frame caller");
    let expected = [
        format!("{waits} 76"),
        format!("{inlined} 25"),
        format!("{called} 9"),
        "unsampled 2".into(),
    ];
    assert_eq!(tails(&time.with("cudaLaunchKernel"), "cudaLaunchKernel"), expected);
    let graph = tails(&time.with("cudaGraphLaunch"), "cudaGraphLaunch");
    assert_eq!(graph, [format!("{waits} 3"), format!("{inlined} 1")]);
    let samples = tails(&saved(&scratch, "--metric gpu-pc-samples"), "");
    assert_eq!(samples, [format!("{waits} 30"), format!("{inlined} 10"), format!("{called} 5")]);
}

#[test]
fn samples_without_lines_keep_their_stalls_and_are_counted() {
    let scratch = with_cubins();
    let steps = "init kernel,1,8000 pc,_Z5scalePff,0,selected,3 load,plain.cubin \
                 pc,_Z5scalePff,0,long_scoreboard,5 drop,1 pc,_Z5scalePff,0,selected,7";
    let summary = record(&scratch, &format!("--gpu-pc-sampling {PRODUCER} {steps}"));
    assert_eq!(tails(&saved(&scratch, ""), SCALE), ["[issued] 3", "[stall: long_scoreboard] 5"]);
    assert_says(&summary, "PC samples whose cubin is missing: 3\n");
    assert_says(&summary, "PC samples in code built without -lineinfo: 5\n");
    assert_says(&summary, "PC samples dropped by the GPU: 7\n");
}

#[test]
fn after_an_error_a_context_is_enabled_again_until_that_proves_useless() {
    let scratch = built();
    let (fails, launch) = ("wedge sampling,0 flushed", "kernel,1,1000");
    let steps = format!(
        "init {launch} pc,_Z5scalePff,0,selected,3 flushed {fails} {launch} \
         pc,_Z5scalePff,0,long_scoreboard,5"
    );
    let summary = record(&scratch, &format!("--gpu-pc-sampling {PRODUCER} {steps}"));
    assert_says(&summary, "CUPTI cannot deliver PC samples, so some are missing");
    let samples = tails(&saved(&scratch, "--metric gpu-pc-samples"), SCALE);
    assert_eq!(samples, ["[issued] 3", "[stall: long_scoreboard] 5"]);

    let steps = format!("{launch} {fails} ").repeat(9);
    let summary = record(&scratch, &format!("--gpu-pc-sampling {PRODUCER} init {steps}"));
    assert_says(&summary, "PC sampling keeps failing");
    assert_eq!(saved(&scratch, "").total(), 9);
}

#[test]
fn a_setting_that_cupti_refuses_is_reported() {
    let scratch = built();
    let command = format!("env STAND_IN_BAD_SETTING=1 {PRODUCER} init kernel,2,1000");
    assert_says(&record(&scratch, &format!("--gpu-pc-sampling {command}")), "cannot sample PCs");
    assert_eq!(saved(&scratch, "").total(), 2);
}

#[test]
fn a_driver_that_forbids_it_still_gives_kernel_time() {
    let scratch = built();
    let command = format!("env STAND_IN_RESTRICTED=1 {PRODUCER} init kernel,2,1000");
    let summary = record(&scratch, &format!("--gpu-pc-sampling {command}"));
    assert_says(&summary, "NVreg_RestrictProfilingToAdminUsers=0");
    assert_eq!(saved(&scratch, "").total(), 2);
}

#[test]
fn an_unsealed_cubin_and_a_strange_packet_are_counted() {
    let scratch = Scratch::new();
    let script = r#"
import os, socket, struct
link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
link.connect(os.environ["CUDA_INJECTION64_PATH"] + ".socket")
link.recv(1)
socket.send_fds(link, [struct.pack("QQ", 5, 1)], [os.memfd_create("cubin")])
link.send(struct.pack("QQ", 99, 0))
link.send(struct.pack("QQ", 3, 0) + b"\x1b[2Jproblem")
"#;
    scratch.write("send.py", script);
    let summary = record(&scratch, "--gpu-pc-sampling python3 send.py");
    assert_says(&summary, "a cubin is refused: it lacks the write seal");
    assert_says(&summary, "cubins refused: 1\n");
    assert_says(&summary, "damaged messages: 1\n");
    assert!(summary.contains("problem") && !summary.contains('\x1b'), "{summary}");
}

#[test]
fn a_limit_on_file_size_costs_the_cubin_and_not_the_program() {
    let scratch = built();
    let steps = "init load,producer kernel,1,1000 pc,_Z5scalePff,0,selected,3";
    let summary =
        record(&scratch, &format!("--gpu-pc-sampling prlimit --fsize=100 {PRODUCER} {steps}"));
    assert_says(&summary, "PC samples whose cubin is missing: 3\n");
}
