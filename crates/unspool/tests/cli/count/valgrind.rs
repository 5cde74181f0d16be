//! unspool under the name `valgrind`: its command line, its process, its children and its log.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use unspool_testkit::{Scratch, eventually};

use super::{Graph, OURS, THEIRS, built, harnessed};

/// The own cost of `work` in each of the files that match, to the nearest thousand rounds.
fn rounds(scratch: &Scratch, files: &str) -> Vec<u64> {
    scratch.run(&format!("{OURS} -q --callgrind-out-file=unit ./harnessed work 1000"));
    let work = |file: &str| Graph::parse(&scratch.read(file)).own.get("work").copied().unwrap_or(0);
    let files = scratch.run(&format!("find . -name '{files}' -size +0 -print"));
    let unit = work("unit");
    let mut found = Vec::from_iter(files.lines().map(|file| (work(file) + unit / 2) / unit));
    found.sort_unstable();
    found
}

#[test]
fn the_process_that_was_started_is_the_programs() {
    let scratch = harnessed();
    for (mode, code, signal) in [("0", Some(0), None), ("3", Some(3), None), ("-6", None, Some(6))]
    {
        let script = format!(
            "ulimit -c 0; exec {OURS} --error-exitcode=9 --log-file=log.%p ./harnessed {mode}"
        );
        let mut child = scratch.command(&script).spawn().unwrap();
        let (pid, status) = (child.id(), child.wait().unwrap());
        assert_eq!((status.code(), status.signal()), (code, signal));
        let (text, log) =
            (scratch.read(&format!("callgrind.out.{pid}")), scratch.read(&format!("log.{pid}")));
        let ending = code.map_or("signal 6".to_owned(), |code| format!("exit {code}"));
        assert!(
            text.contains(&format!("\npid: {pid}\n"))
                && text.contains(&format!("Ending: {ending}\n"))
        );
        assert!(
            log.contains(&format!("=={pid}== Collected : {}\n", Graph::parse(&text).total)),
            "{log}"
        );
    }
}

#[test]
fn signals_reach_the_program_and_leave_no_launcher() {
    let scratch = harnessed();
    scratch.run("mkdir tmp");
    for signal in [Signal::TERM, Signal::KILL] {
        let mut running = scratch.start(&format!(
            "env TMPDIR=$PWD/tmp {OURS} --log-file=log --callgrind-out-file=out ./harnessed waits"
        ));
        kill_process(Pid::from_child(&running.child), signal).unwrap();
        assert_eq!(running.child.wait().unwrap().signal(), Some(signal.as_raw()));
        if signal == Signal::TERM {
            assert_eq!(rounds(&scratch, "out"), [1]);
        }
        eventually("the launcher's end", || scratch.run("ls tmp").is_empty().then_some(()));
    }
    assert!(
        scratch.read("log").contains("was killed") && scratch.read("out").contains("Ending: cut")
    );
}

#[test]
fn a_run_whose_launcher_was_killed_is_no_success() {
    let scratch = harnessed();
    // In a PID namespace of its own, the launcher is the only process beside these two shells.
    let kill =
        "cd /proc; for pid in [0-9]*; do case $pid in 1|$$) ;; *) kill -9 $pid;; esac; done; true";
    scratch.write("run", format!("[ $$ = 1 ] && {OURS} -q /bin/sh -c '{kill}'; echo $?"));
    assert_eq!(scratch.run("unshare --pid --fork --mount-proc sh run").trim(), "125");
}

#[test]
fn the_log_can_be_a_named_pipe() {
    let scratch = harnessed();
    let run = format!("timeout 60 {OURS} --log-file=pipe ./harnessed 0");
    let log = scratch.run(&format!("mkfifo pipe; cat pipe & {run}; wait"));
    assert!(log.contains("Command: ./harnessed 0") && log.contains("Collected : "), "{log}");
}

#[test]
fn children_are_followed_as_callgrind_follows_them() {
    let scratch = harnessed();
    let child = "./harnessed runs ./harnessed work 5000";
    for (options, command, expected) in [
        ("", child, &[1][..]),
        ("--trace-children=yes", child, &[1, 5]),
        ("--trace-children=yes --trace-children-skip=none,*harn?ssed", child, &[1]),
        ("--trace-children=yes --trace-children-skip=harnessed", child, &[1, 5]),
        ("--trace-children=yes --trace-children-skip-by-arg=5*", child, &[1]),
        ("--trace-children=yes", "./harnessed becomes ./harnessed work 5000", &[5]),
        ("--toggle-collect=absent --trace-children=yes", child, &[0, 0]),
        ("--collect-atstart=yes --toggle-collect=work", child, &[1]),
        ("--toggle-collect=work --collect-atstart=yes", child, &[0]),
    ] {
        for tool in [OURS, THEIRS] {
            scratch.run(&format!(
                "rm -f callgrind.out.*; set -f; {tool} --compress-pos=no {options} {command}"
            ));
            assert_eq!(rounds(&scratch, "callgrind.out.*"), expected, "{tool} {options} {command}");
        }
    }
    let said = scratch
        .run(&format!("{OURS} --callgrind-out-file=out ./harnessed becomes ./harnessed 0 2>&1"));
    assert!(said.contains("only --trace-children=yes counts"), "{said}");
    scratch.run(&format!("./unspool count --trace-children=no --callgrind-out-file=out {child}"));
    assert_eq!(rounds(&scratch, "out"), [1]);
}

#[test]
fn a_containers_first_process_has_only_its_own_children() {
    let scratch = harnessed();
    scratch.run(&format!(
        "timeout -s KILL 300 unshare --pid --kill-child --mount-proc \
         {OURS} --callgrind-out-file=out ./harnessed runs ./harnessed 0"
    ));
    assert_eq!(rounds(&scratch, "out"), [1]);
}

#[test]
fn a_child_may_outlive_the_program() {
    let scratch = harnessed();
    let mut command =
        scratch.command(&format!("exec {OURS} --callgrind-out-file=out ./harnessed leaves"));
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let input = child.stdin.take();
    assert!(child.wait().unwrap().success());
    assert_eq!(rounds(&scratch, "out"), [0]);
    drop(input);
    let mut log = String::new();
    child.stderr.unwrap().read_to_string(&mut log).unwrap();
    assert_eq!((rounds(&scratch, "out"), log.matches("Collected").count()), (vec![7], 2), "{log}");
}

#[test]
fn names_take_their_variables_from_each_process() {
    let scratch = harnessed();
    let names = "--callgrind-out-file=%q{NAME}.%n.100%% --log-file=%q{NAME}.log";
    let said = scratch.run(&format!(
        "NAME=%p {OURS} --trace-children=yes {names} ./harnessed runs ./harnessed work 5000 2>&1"
    ));
    assert_eq!(
        (said, rounds(&scratch, "%p.1.100%"), rounds(&scratch, "child.1.100%")),
        (String::new(), vec![1], vec![5])
    );
    let log = scratch.read("child.log");
    assert!(log.contains("== Command: ./harnessed work 5000\n") && log.contains("== Parent PID: "));
}

#[test]
fn the_log_has_callgrinds_labels_and_what_the_program_prints() {
    let scratch = harnessed();
    let [ours, theirs] = [OURS, THEIRS].map(|tool| {
        let log = scratch.run(&format!("{tool} --cache-sim=yes --log-fd=5 --callgrind-out-file=/dev/null ./harnessed work 9 5>&1"));
        let labels = log.lines().filter_map(|line| Some(line.split_once("== ")?.1.split_once(':')?.0));
        Vec::from_iter(labels.map(str::to_owned))
    });
    assert!(ours.len() > 15);
    assert_eq!(ours, theirs);
    let quiet = scratch.run(&format!("{OURS} -q ./harnessed dumps 2>&1"));
    let pid = quiet.trim_end().rsplit(' ').next().unwrap();
    assert_eq!(quiet, format!("**{pid}** from {pid}\n"));
}

#[test]
fn standing_options_come_first() {
    let scratch = harnessed();
    scratch.run("mkdir home; echo '--tool=callgrind --callgrind-out-file=a' > home/.valgrindrc");
    scratch.write(
        ".valgrindrc",
        "\u{feff}--memcheck:leak-check=full\r\n--callgrind:cache-sim=yes\r\n",
    );
    let run = "HOME=$PWD/home VALGRIND_OPTS='-q --callgrind-out-file=b' ./valgrind";
    assert_eq!(
        scratch.run(&format!(
            "{run} -- ./harnessed 0 2>&1; {run} --cache-sim=no --callgrind-out-file=c ./harnessed 0"
        )),
        ""
    );
    assert!(
        scratch.read("b").contains("events: Ir Dr ") && scratch.read("c").contains("events: Ir\n")
    );
    assert!(
        !scratch.try_run(&format!("{run} --command-line-only=yes ./harnessed 0")).status.success()
    );
}

#[test]
fn a_profile_that_cannot_be_written_fails_the_run() {
    let scratch = harnessed();
    let output = scratch
        .try_run(&format!("TMPDIR=$PWD {OURS} --callgrind-out-file=/dev/full ./harnessed 0"));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(125) && said.contains("It was saved as"), "{said}");
}

#[test]
fn it_says_what_it_is_and_refuses_the_rest() {
    let scratch = built("touch plain");
    let version = scratch.run("./valgrind --version");
    assert!(version.starts_with("unspool ") && version.contains(" valgrind-3."), "{version}");
    assert!(scratch.run("./valgrind --help").contains("--cache-sim=yes|no"));
    for (arguments, status, cause) in [
        ("echo ran", 1, "Pass --tool=callgrind"),
        ("--leak-check=full --tool=memcheck echo ran", 1, "Callgrind alone"),
        ("--tool=cachegrind --version", 1, "Callgrind alone"),
        ("--tool=callgrind", 1, "name a program"),
        ("--tool=callgrind --branch-sim=yes echo ran", 1, "--branch-sim=yes: not supported"),
        ("--tool=callgrind --dump-before=main echo ran", 1, "not supported"),
        ("--tool=callgrind --obj-skip=a echo ran", 1, "CodSpeed"),
        ("--tool=callgrind --leak-check=full echo ran", 1, "unknown option --leak-check=full"),
        ("--tool=callgrind --cache-sim yes echo ran", 1, "needs a value"),
        ("--tool=callgrind --cache-sim=true echo ran", 1, "one of no, yes"),
        ("--tool=callgrind --callgrind-out-file=%q{UNSET_HERE} echo ran", 1, "is not set"),
        ("--tool=callgrind --log-file=%x echo ran", 1, "a % must begin"),
        ("--tool=callgrind --log-file=absent/log echo ran", 1, "folder does not exist"),
        ("--tool=callgrind --log-fd=77 echo ran", 1, "--log-fd=77"),
        ("--tool=callgrind --smc-check=some echo ran", 1, "--smc-check"),
        ("--tool=callgrind absent", 127, "not on the PATH"),
        ("--tool=callgrind ./plain", 126, "Permission denied"),
    ] {
        let output = scratch.try_run(&format!("./valgrind {arguments}"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && said.contains(cause),
            "{arguments}: {said}"
        );
        assert!(output.stdout.is_empty());
    }
    assert!(!scratch.run("ls").contains("callgrind"));
}
