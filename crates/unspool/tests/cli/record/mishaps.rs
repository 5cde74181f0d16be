//! A full disk, a recorder that is killed, and a target that dies.

use std::time::Duration;

use unspool_testkit::{Folded, Running, eventually};

use super::{PLAIN, RECORD, built, start};

#[test]
fn a_full_disk_keeps_the_old_file_and_the_other_outputs() {
    let scratch = built("gcc", "shapes");
    scratch.write(
        "script",
        format!(
            "mkdir full && mount -t tmpfs -o size=8k none full && echo old >full/out.html
             TMPDIR=. {RECORD} -o full/out.html -o out.folded ./shapes plain 200 2>errors
             echo $?; ls -A full; cat full/out.html"
        ),
    );
    assert_eq!(scratch.run("unshare --mount sh script"), "125\nout.html\nold\n");
    assert!(scratch.read("errors").contains("No space left"), "{}", scratch.read("errors"));
    Folded::parse(&scratch.read("out.folded")).assert_chain("spin", PLAIN);
}

#[test]
fn a_failure_in_the_middle_of_a_write_leaves_no_file() {
    let scratch = built("gcc", "shapes");
    let script = format!("ulimit -f 4; {RECORD} -o out.html ./shapes plain 50; echo $?; ls -A");
    assert_eq!(scratch.run(&script), "125\nshapes\n");
}

#[test]
fn a_killed_recorder_leaves_its_target_running() {
    let scratch = built("gcc", "shapes");
    let target = Running::new(scratch.command("exec ./shapes deep 600000"));
    let status = || scratch.run(&format!("cat /proc/{}/status", target.pid()));
    let recorder = start(&scratch, &format!("--backend ptrace -F 9999 -p {}", target.pid()));
    let stop = |signal| scratch.run(&format!("kill -{signal} {}", recorder.pid()));
    eventually("a moment when the target is held", || {
        stop("CONT");
        stop("STOP");
        status().contains("tracing stop").then_some(())
    });
    drop(recorder);
    assert!(status().contains("State:\tR") && status().contains("TracerPid:\t0"), "{}", status());
}

#[test]
fn a_target_that_is_killed_ends_the_recording_with_what_it_had() {
    let scratch = built("gcc", "shapes");
    for backend in ["bpf", "perf", "ptrace"] {
        let target = Running::new(scratch.command("exec ./shapes plain 600000"));
        let mut recorder = start(&scratch, &format!("--backend {backend} -p {}", target.pid()));
        target.await_work(Duration::from_millis(300));
        drop(target);
        assert!(recorder.child.wait().unwrap().success());
        Folded::parse(&scratch.read("out.folded")).assert_chain("spin", PLAIN);
    }
}
