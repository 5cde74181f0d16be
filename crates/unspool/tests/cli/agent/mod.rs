//! `unspool agent`, sampling for real and sending to a receiver on loopback. These tests need root.

mod command_line;
mod delivery;
mod deploy;
mod hung_files;
mod limits;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::process::Command;

use rustix::net::{self, AddressFamily, SocketType};
use serde_json::Value;
use unspool_testkit::{Receiver, Running, Scratch, eventually};

use crate::UNSPOOL;
use crate::record::built;

/// A folder, and a busy program in it.
pub fn workload() -> (Scratch, Running) {
    let scratch = built("gcc", "shapes");
    let shapes = Running::new(scratch.command("exec ./shapes plain 600000"));
    (scratch, shapes)
}

/// A socket that keeps a port for itself and refuses connections, and its URL.
pub fn closed_port() -> (OwnedFd, String) {
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = SocketAddrV4::try_from(net::getsockname(&socket).unwrap()).unwrap();
    (socket, format!("http://{address}"))
}

/// `unspool agent` on `target` alone, with no settings but its own. `before` may set variables.
pub fn command(scratch: &Scratch, target: &Running, before: &str, flags: &str) -> Command {
    let pid = target.pid();
    let kept = "XDG_STATE_HOME=$PWD/state LLVM_PROFILE_FILE=$LLVM_PROFILE_FILE";
    scratch.command(&format!("exec env -i {kept} {before} {UNSPOOL} agent -p {pid} {flags} 2>log"))
}

/// A running agent, whose messages go to the file `log`.
pub struct Agent<'a> {
    scratch: &'a Scratch,
    process: Running,
}

impl<'a> Agent<'a> {
    /// Starts `command`, and waits for its first line.
    #[track_caller]
    pub fn start(scratch: &'a Scratch, command: Command) -> Self {
        scratch.write("log", "");
        let mut process = Running::new(command);
        eventually("the agent", || {
            let log = scratch.read("log");
            assert!(process.child.try_wait().unwrap().is_none(), "{}", scratch.read("log"));
            (log.contains("a profile goes to") && log.ends_with('\n')).then_some(())
        });
        Self { scratch, process }
    }

    pub fn signal(&self, name: &str) {
        self.scratch.run(&format!("kill -{name} {}", self.process.pid()));
    }

    /// Waits for it to end well, and returns all that it said.
    #[track_caller]
    pub fn wait(mut self) -> String {
        let status = eventually("the agent's end", || self.process.child.try_wait().unwrap());
        let log = self.scratch.read("log");
        assert!(status.success(), "{status}: {log}");
        log
    }

    #[track_caller]
    pub fn stop(self) -> String {
        self.signal("TERM");
        self.wait()
    }

    /// Waits until the metric called `name` is at least `least`, and returns them all.
    #[track_caller]
    pub fn await_metric(&self, name: &str, least: f64) -> Value {
        let log = self.scratch.read("log");
        let address = log.split("metrics are at http://").nth(1).unwrap().split('/').next();
        let is_reached = |all: &Value| all[name].as_f64().unwrap() >= least;
        eventually(name, || Some(Receiver::scrape(address.unwrap())).filter(is_reached))
    }
}
