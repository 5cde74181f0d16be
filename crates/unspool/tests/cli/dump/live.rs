//! Live processes: what is shown, what they notice, and which are refused.

use std::process::{Command, Stdio};

use unspool_testkit::Scratch;

use super::{PLAIN, UNSPOOL, assert_complete, built, functions, json, list, printed, refused};
use crate::AS_NOBODY;

pub(super) fn open_to_all(scratch: &Scratch) {
    scratch.run(&format!("chmod 777 . && rm unspool && (ln {UNSPOOL} . || cp {UNSPOOL} .)"));
}

#[test]
fn sleeping_and_running_threads_show_what_they_do() {
    let scratch = built("states", "");
    let running = scratch.start("./states busy");
    let is_settled = |dump: &serde_json::Value| {
        dump["threads"][0]["state"] == "sleeping" && functions(&dump["threads"][1])[0] == "busy"
    };
    let dump = (0..50).map(|_| json(&scratch, running.pid())).find(is_settled).unwrap();
    let [main, busy] = list(&dump["threads"]) else { panic!("{dump}") };
    assert_complete(main, &["main"]);
    assert_complete(busy, &["busy"]);
    assert!(["pause", "ppoll"].contains(&main["system_call"]["name"].as_str().unwrap()));
    assert!(main["kernel_stack"].to_string().contains("sys_p"), "{main}");
    assert_eq!((&busy["state"], &busy["name"]), (&"running".into(), &"a\x1b[2J\n\u{fffd}".into()));
    let text = scratch.run(&format!("./unspool dump -p {}", busy["tid"]));
    assert!(text.contains(r#""a\u{1b}[2J\n"#) && text.contains("sleeping in p"), "{text}");

    let (text, summary) =
        printed(&scratch, &format!("./unspool dump --nonblocking {}", running.pid()));
    assert!(text.contains(": running\n  [incomplete: not-stopped]"), "{text}");
    assert!(summary.contains("of 2 stacks cannot be read in full"), "{summary}");
}

#[test]
fn threads_with_one_stack_are_shown_once() {
    let scratch = built("states", "");
    let running = scratch.start("./states crowd 40");
    running.until_asleep();
    let text = scratch.run(&format!("./unspool dump {} -o out.folded", running.pid()));
    assert!(text.contains("\n40 threads (") && text.matches(" member ").count() == 1, "{text}");
    let folded = scratch.read("out.folded");
    assert!(
        folded.lines().any(|line| line.contains(";member;descend;") && line.ends_with("_[k] 40")),
        "{folded}"
    );
}

#[test]
fn odd_processes_have_complete_stacks() {
    let scratch = built("shapes", "");
    let cases: [(_, &[_]); 3] = [
        ("orphan", &["spin", "inner", "outer", "worker"]),
        ("jit", &["spin", "jitted", "jit_caller", "main"]),
        ("deleted", &PLAIN),
    ];
    for (mode, chain) in cases {
        let running = scratch.start(&format!("./shapes {mode} 0"));
        unspool_testkit::eventually("the main thread to exit", || {
            let status = scratch.read(&format!("/proc/{}/status", running.pid()));
            (mode != "orphan" || status.contains("State:\tZ")).then_some(())
        });
        let dump = json(&scratch, running.pid());
        let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", running.pid()));
        assert_complete(list(&dump["threads"]).last().unwrap(), chain);
    }
}

#[test]
fn without_bpf_a_wait_with_no_timeout_is_stopped_and_goes_on() {
    let scratch = built("states", "");
    open_to_all(&scratch);
    let running = scratch.start(&format!("{AS_NOBODY} ./states epoll-odd-frame -1"));
    for (user, stops) in [("", 0), (AS_NOBODY, 1), (AS_NOBODY, 1)] {
        running.until_asleep();
        let dump = scratch.run(&format!("{user} ./unspool dump --json {}", running.pid()));
        let dump: serde_json::Value = serde_json::from_str(&dump).unwrap();
        assert_complete(&dump["threads"][0], &["wait_for_events"]);
        assert_eq!(dump["held"]["threads"], stops);
    }
}

#[test]
fn a_thread_in_uninterruptible_sleep_has_its_stack() {
    let scratch = built("states", "");
    let running = scratch.start("./states vfork");
    running.until_asleep();
    let thread = &json(&scratch, running.pid())["threads"][0];
    assert_eq!(thread["state"], "uninterruptible");
    assert_complete(thread, &["await_child", "main"]);
    assert!(
        functions(thread)[0].contains("vfork") && !list(&thread["kernel_stack"]).is_empty(),
        "{thread}"
    );
}

#[test]
fn a_process_runs_on_with_its_signals_when_unspool_is_killed() {
    let scratch = built("states", "");
    let mut running = scratch.start("./states signals");
    let pid = running.pid();
    let is_held = || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let status =
            |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("status"));
        threads.flatten().flat_map(status).any(|status| status.contains("tracing stop"))
    };
    let killed_while_holding = |_: &u32| {
        let mut command = Command::new(UNSPOOL);
        command.args(["dump", "-p", &pid.to_string()]).env_remove("DEBUGINFOD_URLS");
        let mut unspool = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while unspool.try_wait().unwrap().is_none() {
            if is_held() {
                return unspool.kill().is_ok() && unspool.wait().is_ok();
            }
        }
        false
    };
    assert_eq!((0..200).filter(killed_while_holding).take(3).count(), 3);
    assert!(!is_held());
    scratch.run(&format!("kill -TERM {pid}"));
    assert_eq!(running.line(), "all delivered");
}

#[test]
fn a_deleted_library_is_read_from_memory_without_privileges() {
    let scratch = built("shapes", "");
    open_to_all(&scratch);
    scratch.run("cp $(gcc -print-file-name=libc.so.6) . && printf X | dd of=libc.so.6 bs=1 conv=notrunc status=none seek=$(( 0x$(readelf -SW libc.so.6 | sed -n 's/.*build-id *NOTE *[0-9a-f]* \\([0-9a-f]*\\).*/\\1/p') + 20 ))");
    // Yama lets only a parent trace, so unspool takes the place of the shell that started it.
    scratch.write("script", "mkfifo ready; LD_LIBRARY_PATH=. ./shapes plain 0 > ready 2>&1 & echo $! > pid; read line < ready; rm libc.so.6; exec ./unspool dump --json $!");
    let (dump, warnings) = printed(
        &scratch,
        &format!("{AS_NOBODY} sh script; status=$?; kill $(cat pid); exit $status"),
    );
    assert_complete(
        &serde_json::from_str::<serde_json::Value>(&dump).unwrap()["threads"][0],
        &PLAIN,
    );
    assert!(warnings.contains("libc.so.6 was read from memory"), "{warnings}");
}

#[test]
fn a_process_that_cannot_be_dumped_is_refused_with_its_cause() {
    let scratch = built("shapes", "");
    open_to_all(&scratch);
    let mut running = scratch.start("./shapes plain 0");
    running.until_asleep();
    let pid = running.pid();
    refused(&scratch, "./unspool dump 99999999", "there is no such process");
    refused(
        &scratch,
        &format!("{AS_NOBODY} ./unspool dump {pid}"),
        "it belongs to user 0; use sudo",
    );

    let tracer = unspool_target::Stopped::new(unspool_target::Process::new(pid), |_| true).unwrap();
    refused(&scratch, &format!("./unspool dump {pid}"), "already traced by");
    assert_eq!(json(&scratch, format!("--nonblocking {pid}"))["threads"][0]["state"], "traced");
    drop(tracer);

    running.child.kill().unwrap();
    running.until_asleep();
    refused(&scratch, &format!("./unspool dump {pid}"), "it has exited");
}
