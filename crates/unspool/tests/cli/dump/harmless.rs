//! No command that stops threads changes what their calls return, or leaves them frozen.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use serde_json::Value;
use unspool_testkit::{Folded, Running, Scratch, eventually};

use super::live::open_to_all;
use super::{assert_complete, built, functions, list, printed};
use crate::AS_NOBODY;

const RECORD: &str = "./unspool record --backend ptrace -F 999 -o out.folded";

#[track_caller]
fn assert_intact(scratch: &Scratch, mut running: Running) {
    scratch.try_run(&format!("kill -TERM {}", running.pid()));
    assert_eq!(running.line(), "intact");
}

/// The `calls` workload with its threads asleep, started so that `user` may trace it.
fn asleep(user: &str, flags: &str) -> (Scratch, Running) {
    let scratch = built("calls", flags);
    open_to_all(&scratch);
    let running = scratch.start(&format!("{user} ./calls asleep"));
    running.until_asleep();
    (scratch, running)
}

fn json(scratch: &Scratch, script: &str) -> Value {
    serde_json::from_str(&printed(scratch, script).0).unwrap()
}

fn is_held(pid: u32) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let mut statuses = threads.flat_map(|it| std::fs::read(it.path().join("status")));
    // A thread's name need not be UTF-8.
    statuses.any(|status| String::from_utf8_lossy(&status).contains("tracing stop"))
}

/// The scheduler's account of each thread.
fn cpu_times(pid: u32) -> Vec<Vec<u8>> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    threads.flat_map(|it| std::fs::read(it.path().join("schedstat"))).collect()
}

fn is_suspended(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|it| it.contains("State:\tT"))
}

#[test]
fn sleepers_give_whole_stacks_and_sleep_on() {
    let (scratch, running) = asleep("", "-fno-omit-frame-pointer");
    let pid = running.pid();
    let dump = json(&scratch, &format!("./unspool dump --json {pid}"));
    list(&dump["threads"])[1..].iter().for_each(|thread| assert_complete(thread, &["sleeper"]));
    assert_eq!(dump["held"]["threads"], 0);
    let heap = json(&scratch, &format!("./unspool heap --leaks --json {pid}"));
    assert!(list(&heap["problems"]).is_empty(), "{heap}");
    scratch.run(&format!("{RECORD} -d 0.1 -p {pid}"));
    assert_intact(&scratch, running);
}

#[test]
fn without_bpf_a_sleepers_code_gives_its_stack_or_it_is_marked() {
    let (scratch, running) = asleep(AS_NOBODY, "-fno-omit-frame-pointer");
    let arguments = format!("--json {}", running.pid());
    let exact = json(&scratch, &format!("./unspool dump {arguments}"));
    let dump = json(&scratch, &format!("{AS_NOBODY} ./unspool dump {arguments}"));
    let mut whole = 0;
    for (thread, exact) in list(&dump["threads"]).iter().zip(list(&exact["threads"])) {
        let (found, all) = (functions(thread), functions(exact));
        // On arm64, the `syscall` function has its return address only in a register.
        if all.contains(&"in_odd_frame") || (all[0] == "syscall" && found.len() == 1) {
            assert_eq!(thread["reason"], "unknown-register");
            assert!(all.starts_with(&found), "{found:?} is not the start of {all:?}");
        } else {
            assert_eq!((found, &thread["complete"]), (all, &true.into()));
            whole += 1;
        }
    }
    assert!(whole >= 7, "{dump}");

    // The threads' caches are found, so the blocks in them do not count as in use.
    let blocks =
        |user| printed(&scratch, &format!("{user} ./unspool heap --list {}", running.pid()));
    let (found, warnings) = blocks(AS_NOBODY);
    assert_eq!(found, blocks("").0);
    assert_eq!(warnings.lines().count(), 1, "{warnings}");
    let heap = json(&scratch, &format!("{AS_NOBODY} ./unspool heap --leaks {arguments}"));
    assert_eq!(heap["problems"][0]["kind"], "no-registers");
    assert_intact(&scratch, running);
}

#[test]
fn the_ptrace_back_end_changes_no_result() {
    let scratch = built("calls", "");
    for (mode, function) in [("write", "writer"), ("naps", "napper"), ("devices", "device_reader")]
    {
        let running = scratch.start(&format!("./calls {mode}"));
        eventually("samples", || {
            scratch.run(&format!("{RECORD} -d 0.4 -p {}", running.pid()));
            let stacks = Folded::parse(&scratch.read("out.folded"));
            (stacks.complete().with(function).total() > 5).then_some(())
        });
        assert_intact(&scratch, running);
    }
}

#[test]
fn a_command_that_never_repeats_a_write_loses_no_output() {
    let scratch = built("calls", "");
    let script = r#"import os
for _ in range(100): os.write(1, b"x" * 1000000)
os._exit(3)"#;
    let command = format!("({RECORD} -- python3 -c '{script}'; echo $? >status) | wc -c");
    assert_eq!(scratch.run(&command), "100000000\n");
    assert_eq!(scratch.read("status"), "3\n");
}

#[test]
fn a_suspended_unspool_holds_nothing_and_carries_on_afterwards() {
    let scratch = built("states", "");
    let running = scratch.start("./states busy");
    let pid = running.pid();
    let cases = [
        (format!("./unspool heap --leaks {pid}"), "TSTP"),
        (format!("./unspool heap {pid}"), "STOP"),
        (format!("./unspool dump {pid}"), "TTIN"),
        (format!("{RECORD} -d 0.5 -p {pid}"), "TTOU"),
    ];
    for (command, signal) in cases {
        // The shell is ready beforehand, so that the signal comes during the hold.
        eventually("a suspension during a hold", || {
            // A process group without a parent in another one would ignore the signal.
            let mut unspool = scratch.command(&format!("exec {command}"));
            unspool.process_group(0).stderr(Stdio::null());
            let mut unspool = Running::new(unspool);
            let script = format!("echo ready; read go; kill -{signal} {}", unspool.pid());
            let mut sender = scratch.command(&script);
            sender.stdin(Stdio::piped());
            let mut sender = Running::until_ready(sender);
            while !is_held(pid) {
                unspool.child.try_wait().unwrap().is_none().then_some(())?;
            }
            drop(sender.child.stdin.take());
            sender.child.wait().unwrap();
            let has_ended = eventually("the target to be let go", || {
                let has_ended = unspool.child.try_wait().unwrap().is_some();
                (has_ended || (is_suspended(unspool.pid()) && !is_held(pid))).then_some(has_ended)
            });
            (!has_ended).then_some(())?;
            let before = cpu_times(pid);
            eventually("the target to run on", || (cpu_times(pid) != before).then_some(()));
            let status = eventually("unspool to end", || {
                scratch.try_run(&format!("kill -CONT {}", unspool.pid()));
                unspool.child.try_wait().unwrap()
            });
            assert!(status.success(), "`{command}` ended with {status}");
            Some(())
        });
    }
}
