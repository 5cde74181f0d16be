//! Flags, signals, exit statuses and errors.

use unspool_testkit::{Folded, Scratch};

use super::{PLAIN, RECORD, built, record};
use crate::AS_NOBODY;

#[test]
fn the_commands_streams_and_status_are_its_own() {
    let scratch = Scratch::new();
    let output =
        scratch.try_run(&format!("echo hello | {RECORD} -o out.folded sh -c 'cat; exit 7'"));
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"hello\n"[..]));
    let output = scratch.try_run(&format!("{RECORD} -o out.folded -- sh -c 'kill -USR1 $$'"));
    assert_eq!(output.status.code(), Some(138));
}

#[test]
fn the_command_inherits_no_descriptors_limits_or_priority() {
    let (scratch, report) =
        (Scratch::new(), "sh -c 'ls /proc/$$/fd; ulimit -n; nice; grep SigBlk /proc/self/status'");
    let run = |wrapper: &str| scratch.run(&format!("ulimit -Sn 999; {wrapper} {report}"));
    assert_eq!(run(&format!("{RECORD} -o out.folded")), run("env"));
}

#[test]
fn the_number_of_samples_follows_the_frequency() {
    let scratch = built("gcc", "shapes");
    let count =
        |hertz| record(&scratch, &format!("-F {hertz} ./shapes plain 500")).with("spin").total();
    let (slow, fast) = (count(50), count(400));
    assert!((4 * slow..16 * slow).contains(&fast), "{slow} and {fast}");
}

#[test]
fn a_duration_ends_the_recording_and_not_the_command() {
    let scratch = built("gcc", "shapes");
    let command = "sh -c 'until test -e out.folded; do ./shapes plain 50; done; ./shapes big 50
        for _ in $(seq 300); do grep -q ^waiting log && exit 3; sleep 0.1; done'";
    let output = scratch.try_run(&format!("{RECORD} -F 1999 -d 1 -o out.folded {command} 2>log"));
    assert_eq!(output.status.code(), Some(3), "{}", scratch.read("log"));
    let samples = Folded::parse(&scratch.read("out.folded"));
    samples.assert_chain("spin", PLAIN);
}

#[test]
fn a_delay_leaves_out_the_start() {
    let scratch = built("gcc", "shapes");
    assert_eq!(record(&scratch, "--delay 1h ./shapes plain 50").total(), 0);
    // The program starts during the delay, and its mappings are known all the same.
    record(&scratch, "--delay 100ms ./shapes plain 400").assert_chain("spin", PLAIN);
}

#[test]
fn a_signal_keeps_what_was_recorded_and_reaches_the_command() {
    let scratch = built("gcc", "shapes");
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let command = format!("sh -c './shapes plain 150; kill -{signal} $PPID; exec sleep 600'");
        let alone = "setsid --wait env --default-signal";
        let output = scratch.try_run(&format!("{alone} {RECORD} -o {signal}.folded {command}"));
        assert_eq!(output.status.code(), Some(status));
        Folded::parse(&scratch.read(&format!("{signal}.folded"))).assert_chain("spin", PLAIN);
    }
}

#[test]
fn mistakes_are_named_before_anything_runs() {
    let scratch = Scratch::new();
    scratch.run(&format!("chmod 777 . && cp {} unspool", env!("CARGO_BIN_EXE_unspool")));
    for (line, message) in [
        ("./unspool record no-such-command", "cannot run no-such-command: No such file"),
        // Above the kernel's highest limit on process IDs.
        ("./unspool record -p 4194305", "no running process with ID 4194305"),
        ("./unspool record -o absent/out.svg touch ran", "absent/out.svg"),
        ("./unspool record -d soon touch ran", "expected a time"),
        ("./unspool record -F 0 touch ran", "--frequency"),
        ("./unspool record -p 4194305 touch ran", "cannot be used with"),
        (&format!("{AS_NOBODY} ./unspool record --backend bpf touch ran"), "CAP_BPF"),
    ] {
        let output = scratch.try_run(line);
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(125), "{line}: {said}");
        assert!(said.contains(message), "{line}: {said}");
        assert_eq!(scratch.run("ls"), "unspool\n", "{line}");
    }
}
