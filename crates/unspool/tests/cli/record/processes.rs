//! Threads, children, libraries that come and go, containers, and too much load.

use unspool_testkit::{Folded, eventually};

use super::{PLAIN, RECORD, build_plugin, built, record};

#[test]
fn threads_and_short_lived_children() {
    record(&built("gcc", "oddities"), "./oddities threads 60").assert_chain("spin", "worker spin");
    record(&built("gcc", "shapes"), "./shapes exec 200").assert_chain("spin", PLAIN);
}

#[test]
fn a_library_that_takes_anothers_address() {
    let scratch = built("gcc", "shapes");
    build_plugin(&scratch, "plugin_one", 200);
    build_plugin(&scratch, "plugin_two", 4000);
    let samples = record(&scratch, "./shapes dlopen 300").with("spin");
    samples.assert_chain("spin", "^ _start * main");
    samples.assert_chain("first_user", "main first_user use_plugin plugin_one spin");
    samples.assert_chain("second_user", "main second_user use_plugin plugin_two spin");
}

#[test]
fn attaching_to_a_process_whose_main_thread_has_exited() {
    let scratch = built("gcc", "oddities");
    let mut target = scratch.start("./oddities survivor 30");
    scratch.run("rm oddities");
    record(&scratch, &format!("-F 1999 -d 1 -p {}", target.pid()))
        .assert_chain("spin", "worker spin");
    assert!(target.child.try_wait().unwrap().is_none());
}

#[test]
fn attaching_ends_when_every_process_has_exited() {
    let scratch = built("gcc", "shapes");
    scratch.run("mkfifo go");
    let start =
        |mode| scratch.start(&format!("sh -c 'echo ready; read _ <go; exec ./shapes {mode} 400'"));
    let (first, second) = (start("plain"), start("big"));
    let mut recorder = super::start(&scratch, &format!("-p {},{}", first.pid(), second.pid()));
    scratch.run("echo >go");
    assert!(recorder.child.wait().unwrap().success());
    let samples = Folded::parse(&scratch.read("out.folded"));
    samples.assert_chain("outer * spin", PLAIN);
    samples.assert_chain("frame_72k spin", "^ _start * main frame_1m frame_72k spin");
}

#[test]
fn a_container_with_its_own_files_pids_and_perf_map() {
    let scratch = built("gcc -static -DNO_DLOPEN", "shapes");
    scratch.write(
        "container.sh",
        "mkdir root && mount -t tmpfs none root && mkdir root/tmp root/old && cp shapes root/inside \
         && cd root && pivot_root . old && exec /inside jit 200",
    );
    let samples = record(&scratch, "unshare --mount --pid --fork sh container.sh");
    samples.assert_chain("spin", "^ _start * main jit_caller jitted spin");
}

#[test]
fn unspool_itself_in_a_container() {
    let scratch = built("gcc", "shapes");
    let container = "unshare --pid --fork --mount-proc";
    scratch.run(&format!(
        "{container} {RECORD} --backend bpf -o out.folded {container} ./shapes exec 200"
    ));
    Folded::parse(&scratch.read("out.folded")).assert_chain("spin", PLAIN);
}

#[test]
fn the_command_outlives_a_recorder_that_is_killed() {
    let scratch = built("gcc", "shapes");
    let command = "sh -c 'kill -KILL $PPID; ./shapes plain 50; echo survived'";
    assert_eq!(
        scratch.run(&format!("({RECORD} -o out.folded {command} || true) | cat")),
        "survived\n"
    );
    assert_eq!(scratch.run("ls"), "shapes\n");
}

#[test]
fn samples_that_do_not_fit_are_counted() {
    let scratch = built("gcc", "oddities");
    // With the reader stopped, these stacks fill any ring.
    let command = "sh -c 'kill -STOP $PPID; ./oddities deep 3000; kill -CONT $PPID' & wait $!";
    for backend in ["bpf", "perf"] {
        let flags = format!("--backend {backend} -F 14999 -o out.folded");
        let said = scratch.run(&format!("exec 2>&1; {RECORD} {flags} {command}"));
        let lost = said.split_once(" s, ").and_then(|(_, rest)| rest.split_once(" lost"));
        let lost: u64 = lost.expect(&said).0.replace(',', "").parse().unwrap();
        assert!(lost > 0 && Folded::parse(&scratch.read("out.folded")).total() > 0, "{said}");
    }
}

#[test]
fn mappings_are_read_again_after_their_records_were_lost() {
    let scratch = built("gcc", "shapes");
    scratch.build("gcc -O2 $W/flood.c -o flood");
    let target = scratch
        .start("sh -c 'mkfifo go; echo ready; read _ <go; exec ./flood ./shapes plain 600000'");
    let mut recorder = super::start(&scratch, &format!("-p {}", target.pid()));
    scratch.run(&format!("kill -STOP {}; echo >go", recorder.pid()));
    let cpu_ticks = || {
        scratch
            .read(&format!("/proc/{}/stat", target.pid()))
            .split_once("(shapes) ")
            .map(|(_, rest)| rest.split(' ').nth(11).unwrap().parse::<u64>().unwrap())
    };
    let before = eventually("the exec", cpu_ticks);
    scratch.run(&format!("kill -CONT {}", recorder.pid()));
    eventually("a second of work", || cpu_ticks().filter(|&ticks| ticks > before + 100));
    scratch.run(&format!("kill -INT {}", recorder.pid()));
    recorder.child.wait().unwrap();
    Folded::parse(&scratch.read("out.folded")).assert_chain("spin", PLAIN);
}
