//! A program whose file is on a FUSE file system that stops answering.

use std::time::Duration;

use unspool_testkit::{Receiver, Running, Scratch, eventually};

use super::{Agent, command, workload};

/// Runs a copy of `shapes`, called `remote`, from bindfs. The mount is in a namespace of its own, and
/// the server dies with this thread even while it is stopped, which fails every call that waits.
fn remote_program(scratch: &Scratch) -> (Running, Running) {
    // The padding puts the symbols in another part of the file than the code.
    scratch.run("mkdir served mounted && head -c 1M /dev/zero >padding");
    scratch.run("objcopy --add-section .padding=padding shapes served/remote");
    let server = "exec setpriv --pdeathsig KILL unshare -m bindfs -f served $PWD/mounted";
    let server = Running::new(scratch.command(server));
    let mounts = format!("/proc/{}/mounts", server.pid());
    let folder = scratch.path("mounted").display().to_string();
    eventually("the mount", || std::fs::read_to_string(&mounts).unwrap().find(&folder));
    let enter = format!("exec nsenter -m -t {}", server.pid());
    let program = Running::new(scratch.command(&format!("{enter} {folder}/remote plain 600000")));
    program.await_work(Duration::from_millis(100));
    (server, program)
}

/// Waits for a new profile with samples of `process` in which `main` has its name, or has none.
fn await_profile(receiver: &Receiver, process: &str, is_named: bool) {
    let seen = receiver.profiles().len();
    let is_it = |text: String| {
        text.contains(&format!("\"{process}\"")) && text.contains("\"main\"") == is_named
    };
    eventually(process, || {
        receiver.profiles().split_off(seen).into_iter().find(|it| is_it(it.to_string()))
    });
}

#[test]
fn a_hung_file_system_costs_only_its_own_names_and_only_while_it_hangs() {
    let ((scratch, local), receiver) = (workload(), Receiver::new());
    let (server, remote) = remote_program(&scratch);
    let signal = |name: &str| scratch.run(&format!("kill -{name} {}", server.pid()));
    let flags =
        format!("-p {} -F 99 --report-interval 300ms --otlp {}", remote.pid(), receiver.url);

    // First it hangs before the agent has opened the file, and then after.
    signal("STOP");
    let agent = Agent::start(&scratch, command(&scratch, &local, "", &flags));
    // If the test fails, the server must end first: closing a file waits for it.
    let _server = KilledFirst(&scratch, server.pid());
    for is_first in [true, false] {
        await_profile(&receiver, "remote", false);
        await_profile(&receiver, "shapes", true);
        signal("CONT");
        await_profile(&receiver, "remote", true);
        if is_first {
            signal("STOP");
        }
    }
    let log = agent.stop();
    assert!(log.matches("mounted/remote until its file system answers").count() >= 2, "{log}");
}

struct KilledFirst<'a>(&'a Scratch, u32);

impl Drop for KilledFirst<'_> {
    fn drop(&mut self) {
        let _ = self.0.command(&format!("kill -KILL {}", self.1)).status();
    }
}
