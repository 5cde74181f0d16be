//! Core files, written by the kernel.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::{Running, Scratch};

impl Scratch {
    /// Runs one program that must crash, and leaves its core as `core`.
    #[track_caller]
    pub fn crash(&self, program: &str) {
        let mut running = Running::new(self.command(&with_cores(program)));
        let status = running.child.wait().expect("cannot wait for the program");
        self.collect_core(running.pid(), status);
    }

    /// Starts one program, sends it `SIGABRT` once it prints `ready` and all its threads sleep,
    /// and leaves its core as `core`.
    #[track_caller]
    pub fn core_when_ready(&self, program: &str) {
        self.abort(self.start_with_cores(program));
    }

    /// Like [`Self::start`], for a program that is to leave a core.
    #[track_caller]
    pub fn start_with_cores(&self, program: &str) -> Running {
        Running::until_ready(self.command(&with_cores(program)))
    }

    /// Sends such a program `SIGABRT` once all its threads sleep, and leaves its core as `core`.
    #[track_caller]
    pub fn abort(&self, mut running: Running) {
        running.until_asleep();
        self.run(&format!("kill -ABRT {}", running.pid()));
        let status = running.child.wait().expect("cannot wait for the program");
        self.collect_core(running.pid(), status);
    }

    #[track_caller]
    fn collect_core(&self, pid: u32, status: ExitStatus) {
        assert!(status.core_dumped(), "the program ended with {status}, and no core");
        // With `kernel.core_uses_pid`, the name has a suffix.
        let _ = std::fs::rename(self.path(format!("core.{pid}")), self.path("core"));
        assert!(self.path("core").exists(), "tests need `sysctl kernel.core_pattern=core`");
    }
}

impl Running {
    /// Waits until none of its threads is running.
    #[track_caller]
    pub fn until_asleep(&self) {
        let is_running = |thread: std::fs::DirEntry| {
            let status = std::fs::read(thread.path().join("status")).unwrap_or_default();
            String::from_utf8_lossy(&status).contains("\nState:\tR")
        };
        let threads = || std::fs::read_dir(format!("/proc/{}/task", self.pid()));
        for _ in 0..30_000 {
            if !threads().expect("the program has ended").flatten().any(is_running) {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        panic!("the program does not come to rest");
    }
}

fn with_cores(program: &str) -> String {
    format!("ulimit -c unlimited && exec {program}")
}
