//! A result that cannot be had again is saved elsewhere if it cannot be written, and survives signals.

use std::process::Output;

use unspool_testkit::{Folded, Scratch};

use crate::UNSPOOL;

fn built() -> Scratch {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 -g -pthread $W/shapes.c -o shapes && mkdir spare out");
    scratch
}

fn run(scratch: &Scratch, script: &str) -> Output {
    // A shell ignores some signals in a background job, such as these tests may be.
    let script = script.replace("unspool", &format!("env --default-signal {UNSPOOL}"));
    scratch.try_run(&format!("export TMPDIR=$PWD/spare; {script}"))
}

/// The files that a run with this status says that it has saved.
#[track_caller]
fn saved(output: &Output, status: i32) -> Vec<String> {
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{said}");
    let paths = said.lines().filter_map(|line| line.split_once("saved as ")?.1.split_once(" ins"));
    let paths: Vec<_> = paths.map(|(path, _)| path.to_owned()).collect();
    assert!(!paths.is_empty(), "{said}");
    paths
}

#[track_caller]
fn assert_has(scratch: &Scratch, profile: &str, function: &str) {
    let stacks = Folded::parse(&scratch.run(&format!("{UNSPOOL} report {profile} -o -")));
    assert!(stacks.with(function).total() > 0, "{stacks}");
}

#[test]
fn a_recording_outlives_its_folder() {
    let scratch = built();
    let outputs = "-o out/a.pb.gz -o out/a.folded.gz -o fine.folded";
    let command = "sh -c './shapes plain 100; rmdir out'";
    let files = saved(&run(&scratch, &format!("unspool record {outputs} {command}")), 125);
    assert!(files[0].ends_with("/a.pb.gz") && files[1].ends_with("/a.folded.gz"), "{files:?}");
    for file in [&files[0], &files[1], "fine.folded"] {
        assert_has(&scratch, file, "spin");
    }
    assert_eq!(scratch.run("stat -c %a spare/*"), "700\n");
}

#[test]
fn a_full_temporary_folder_is_passed_over() {
    let scratch = built();
    let mounts = "mount -t tmpfs -o size=4k none spare && mount --bind out /var/tmp";
    let record = "unspool record -o spare/a.html ./shapes plain 100";
    let files =
        saved(&run(&scratch, &format!("unshare --mount sh -c '{mounts} && {record}'")), 125);
    let page = scratch.read(&files[0].replace("/var/tmp", "out"));
    assert!(page.trim_end().ends_with("</html>"));
}

#[test]
fn a_recording_outlives_its_stream() {
    let scratch = built();
    let record = "unspool record --format pprof -o - ./shapes plain 100";
    // The reader has gone before the writer starts.
    let closed = format!("mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; {record} >&4");
    for (script, status) in [(format!("{record} > /dev/full"), 125), (closed, 0)] {
        let files = saved(&run(&scratch, &script), status);
        assert!(files[0].ends_with("/unspool.pb.gz"), "{files:?}");
        assert_has(&scratch, &files[0], "spin");
    }
}

#[test]
fn a_limit_on_file_sizes_costs_only_the_files_that_exceed_it() {
    let scratch = built();
    let record = "unspool record -o a.html -o a.folded ./shapes plain 100";
    let output = run(&scratch, &format!("ulimit -f 16; {record}"));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(125) && said.contains("not be saved"), "{said}");
    assert_has(&scratch, "a.folded", "spin");
    assert_eq!(scratch.run("ls -A spare"), "");
}

#[test]
fn counts_outlive_their_folder() {
    let scratch = built();
    scratch.build("gcc -O2 -static $W/count/requests.c -o requests");
    let count = "unspool count --only requests -o out/callgrind.out sh -c 'rmdir out; ./requests'";
    let files = saved(&run(&scratch, count), 125);
    assert_eq!(files.len(), 3, "{files:?}");
    assert_has(&scratch, &files[0], "counted");
}

#[test]
fn a_snapshot_outlives_a_full_disk() {
    let scratch = built();
    scratch.build("gcc -O2 -pthread $W/heap/census.c -o census");
    let running = scratch.start("./census 100");
    for (command, part) in [("dump", "main"), ("dump --json", "\"threads\""), ("heap", "in use")] {
        let script = format!("unspool {command} {} -o /dev/full > /dev/full", running.pid());
        let files = saved(&run(&scratch, &script), 2);
        assert!(scratch.read(&files[0]).contains(part), "{command}");
        assert!(Folded::parse(&scratch.read(&files[1])).total() > 0, "{command}");
    }
}

#[test]
fn no_signal_that_can_be_caught_loses_a_recording() {
    let scratch = built();
    for signal in ["QUIT", "USR1", "USR2", "ALRM", "XCPU"] {
        let command = format!("./shapes plain 100; kill -{signal} $PPID; exec sleep 600");
        run(&scratch, &format!("ulimit -c 0; unspool record -o {signal}.folded sh -c '{command}'"));
        assert_has(&scratch, &format!("{signal}.folded"), "spin");
    }
    // Valgrind drops a signal that arrives during an `exec`.
    let command = "kill -QUIT $PPID; while :; do :; done";
    let output =
        run(&scratch, &format!("ulimit -c 0; unspool count -o b.folded sh -c '{command}'"));
    assert_eq!(output.status.code(), Some(128 + libc::SIGQUIT));
    assert!(Folded::parse(&scratch.read("b.folded")).total() > 0);
}
