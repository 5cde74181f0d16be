//! A program that runs beside a test.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use crate::eventually;

/// A child process, which is killed when this is dropped.
pub struct Running {
    /// The process.
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    /// Starts `command`.
    pub fn new(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().expect("cannot start the program");
        let output = BufReader::new(child.stdout.take().expect("standard output is piped"));
        Self { child, output }
    }

    /// Starts `command` and waits until it prints `ready`.
    #[track_caller]
    pub fn until_ready(command: Command) -> Self {
        let mut running = Self::new(command);
        assert_eq!(running.line(), "ready", "the program did not get ready");
        running
    }

    /// Its process ID.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits until its main thread has had this much more time on a CPU.
    #[track_caller]
    pub fn await_work(&self, time: Duration) {
        let cpu_time = || {
            let times = std::fs::read_to_string(format!("/proc/{}/schedstat", self.pid())).unwrap();
            Duration::from_nanos(times.split(' ').next().unwrap().parse().unwrap())
        };
        let goal = cpu_time() + time;
        eventually("work", || (cpu_time() > goal).then_some(()));
    }

    /// The next line that it prints. Empty once it has ended.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).expect("cannot read the program's output");
        line.trim_end().to_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
