//! The perf and ptrace back ends, capabilities, `sudo` and `doctor`.

use unspool_testkit::{Folded, Scratch};

use super::{PLAIN, RECORD, build_plugin, built};
use crate::AS_NOBODY;

/// A folder that anyone can use, with `shapes` and unspool in it.
fn open_folder() -> Scratch {
    let scratch = built("gcc", "shapes");
    scratch.run(&format!("cp {} unspool && chmod 777 .", env!("CARGO_BIN_EXE_unspool")));
    scratch
}

/// Whether a user without privileges may open perf events here. Debian's default says no.
fn perf_is_allowed() -> bool {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    level.trim().parse::<i32>().unwrap() <= 2
}

fn record_as(user: &str, scratch: &Scratch, rest: &str) -> (Folded, String) {
    let said = scratch
        .run(&format!("rm -f out.folded; {user} ./unspool record -o out.folded {rest} 2>&1"));
    (Folded::parse(&scratch.read("out.folded")), said)
}

#[test]
fn perf_walks_a_copy_and_marks_what_lies_past_it() {
    let (scratch, user) = (open_folder(), if perf_is_allowed() { AS_NOBODY } else { "" });
    let record = |mode| record_as(user, &scratch, &format!("--backend perf ./shapes {mode} 200")).0;
    record("exec").assert_chain("spin", PLAIN);
    record("jit").assert_chain("spin", "^ _start * main jit_caller jitted spin");
    let deep = record("deep").with("spin");
    assert!(
        deep.total() > 20
            && deep.incomplete("short-copy").with("^ recurse").total() == deep.total(),
        "{deep}"
    );
}

#[test]
fn ptrace_walks_any_depth_and_follows_children() {
    let scratch = open_folder();
    build_plugin(&scratch, "plugin_one", 200);
    build_plugin(&scratch, "plugin_two", 4000);
    let record = |command| record_as(AS_NOBODY, &scratch, &format!("--backend ptrace {command}")).0;
    record("./shapes big 200").assert_chain("spin", "^ _start * main frame_1m frame_72k spin");
    record("./shapes signal 200")
        .assert_chain("spin", "^ _start * main interrupted * handler spin");
    record("./shapes dlopen 600")
        .assert_chain("second_user * spin", "second_user use_plugin plugin_two spin");
    let children = record("sh -c './shapes plain 300; ./shapes orphan 300; sleep 0.1'");
    children.assert_chain("main outer", PLAIN);
    children.assert_chain("worker", "worker outer inner spin");
    // Samples stand for CPU time, however late the ticks come.
    assert!((200..=330).contains(&children.with("spin").total()), "{children}");
}

#[test]
fn auto_falls_back_and_says_in_one_line_what_is_lost() {
    let scratch = open_folder();
    scratch.build("gcc $W/forbid_perf.c -o forbid_perf");
    let first = if perf_is_allowed() { "perf" } else { "ptrace" };
    for (user, backend) in
        [(AS_NOBODY.to_owned(), first), (format!("{AS_NOBODY} ./forbid_perf"), "ptrace")]
    {
        let (samples, said) = record_as(&user, &scratch, "./shapes plain 200");
        samples.assert_chain("spin", PLAIN);
        let warnings: Vec<_> = said.lines().filter(|line| line.contains("warning")).collect();
        let [line] = warnings[..] else { panic!("{said}") };
        assert!(
            line.contains(&format!("sampling with {backend}")) && line.contains("setcap"),
            "{line}"
        );
    }
}

#[test]
fn auto_gives_each_process_the_back_end_that_finds_its_frames() {
    let scratch = open_folder();
    let script =
        "import time\ndef busy():\n while time.process_time() < 0.6: sum(range(9999))\nbusy()";
    std::fs::write(scratch.path("busy.py"), script).unwrap();
    let command = "sh -c '/usr/bin/python3 busy.py; ./shapes deep 600; ./shapes plain 300'";
    let (samples, _) = record_as(AS_NOBODY, &scratch, command);
    // Each has 300 samples' worth of time, which must not be counted by both back ends.
    for chain in ["<module>* busy*", "^ _start * main * recurse * spin"] {
        let complete = samples.complete().with(chain).total();
        assert!((200..=345).contains(&complete), "{complete} samples in {chain}:\n{samples}");
    }
    assert!(samples.total() < 900, "{samples}");
    samples.assert_chain("outer", PLAIN);
}

#[test]
fn bpf_needs_only_two_capabilities() {
    let scratch = open_folder();
    // Debian's level 3 admits only CAP_SYS_ADMIN to perf events.
    let caps = if perf_is_allowed() { "+bpf,+perfmon" } else { "+sys_admin" };
    let user = format!("{AS_NOBODY} --inh-caps={caps} --ambient-caps={caps}");
    record_as(&user, &scratch, "--backend bpf ./shapes big 200")
        .0
        .assert_chain("spin", "^ _start * main frame_1m");
    let (waits, _) = record_as(&user, &scratch, "--off-cpu ./shapes sleep 200");
    let named = waits.with("^ _start * main long_wait sleeper * do_nanosleep_[k]");
    assert!(named.total() >= 149_000, "{waits}");
}

#[test]
fn a_running_process_is_recorded_where_no_thread_can_be_started() {
    let scratch = open_folder();
    let target =
        scratch.start(&format!("{AS_NOBODY} sh -c 'echo ready; exec ./shapes plain 600000'"));
    let user = format!("{AS_NOBODY} prlimit --nproc=1");
    record_as(&user, &scratch, &format!("-d 2 -p {}", target.pid())).0.assert_chain("spin", PLAIN);
}

#[test]
fn under_sudo_the_command_and_the_files_are_the_callers() {
    let scratch = open_folder();
    let command = "sh -c 'id -u; id -G; echo $USER; ./shapes plain 200'";
    let said =
        scratch.run(&format!("SUDO_UID=65534 SUDO_GID=65534 {RECORD} -o out.folded {command}"));
    assert_eq!(said, "65534\n65534\nnobody\n");
    assert_eq!(scratch.run("stat -c %u:%g out.folded"), "65534:65534\n");
    Folded::parse(&scratch.read("out.folded")).assert_chain("spin", PLAIN);
}

#[test]
fn another_users_process_is_refused_with_the_cause() {
    let scratch = open_folder();
    let target = scratch.start("./shapes plain 0");
    let output = scratch.try_run(&format!("{AS_NOBODY} ./unspool record -p {}", target.pid()));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(125) && said.contains("it belongs to user 0"), "{said}");
}

#[test]
fn doctor_tries_each_command_and_gives_the_fix() {
    let scratch = open_folder();
    let doctor = |user: &str| {
        let output = scratch.try_run(&format!("{user} ./unspool doctor"));
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (_, report) = doctor("");
    assert!(
        report.contains("works  record --backend bpf")
            && report.contains("works  record --off-cpu"),
        "{report}"
    );
    scratch.build("gcc $W/forbid_perf.c -o forbid_perf");
    let (status, report) = doctor(&format!("{AS_NOBODY} ./forbid_perf"));
    assert_eq!(status, Some(1));
    let cause =
        if perf_is_allowed() { "a seccomp filter forbids" } else { "perf_event_paranoid is" };
    for part in [
        "fails  record --backend bpf",
        "setcap cap_bpf",
        cause,
        "with the ptrace back end",
        "fails  agent",
        "fails  record --gpu",
        "fails  count",
    ] {
        assert!(report.contains(part), "{part} is not in {report}");
    }
}

#[test]
fn under_sudo_a_link_leads_nowhere_that_the_caller_cannot_write() {
    let scratch = open_folder();
    scratch.run("mkdir private && echo kept >private/out.folded");
    let sudo = "TMPDIR=. SUDO_UID=65534 SUDO_GID=65534";
    let output =
        scratch.try_run(&format!("{sudo} {RECORD} -o out.folded ln -s private/out.folded ."));
    assert_eq!(output.status.code(), Some(125));
    assert!(scratch.path("out.folded").is_symlink());
    assert_eq!(scratch.read("private/out.folded"), "kept\n");
}

#[test]
fn a_set_user_id_program_is_followed_again() {
    let scratch = open_folder();
    let user = scratch
        .run("cp /usr/bin/id . && chown nobody shapes id && chmod u+s shapes id && ./id -un");
    assert_eq!(user, "nobody\n", "the temporary folder has to allow set-user-ID programs");
    record_as("", &scratch, "sh -c './shapes plain 400; true'").0.assert_chain("spin", PLAIN);
}

#[test]
fn ptrace_adopts_a_daemon() {
    let command = "--backend ptrace sh -c '(./shapes plain 400 &) | cat'";
    record_as(AS_NOBODY, &open_folder(), command).0.assert_chain("spin", PLAIN);
}
