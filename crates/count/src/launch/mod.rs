//! Starts the command, under the tool or, with `--only`, under watch.

pub mod detach;
mod only;
mod ptrace;
pub mod server;

use std::ffi::OsString;
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::Sender;
use std::thread;

use rustix::process::{Resource, getrlimit};
use unspool_binary::{Arch, Root};

use self::server::{Event, Server};
use crate::{Error, ProgramPattern, find_tool};

const VALGRIND_OPTIONS: [&str; 7] = [
    "--tool=unspool-count",
    "--command-line-only=yes",
    "--quiet",
    "--vgdb=no",
    "--sigill-diagnostics=no",
    "--max-threads=2000",
    // Without this, a spinning thread can keep the one that it waits for from ever running.
    "--fair-sched=yes",
];

/// By itself, Valgrind follows `ulimit -s` only as far as the first of these.
const STACK_SIZES: RangeInclusive<u64> = 16 << 20..=1 << 30;

pub const HOST: Arch = if cfg!(target_arch = "aarch64") { Arch::Arm64 } else { Arch::X86_64 };

/// The second executable, and the options that lead it back to this launcher.
#[derive(Clone)]
pub struct Tool {
    pub path: PathBuf,
    options: Vec<OsString>,
}

impl Tool {
    pub fn find(server: &Server, core_options: &[OsString]) -> Result<Self, Error> {
        let path = find_tool()?;
        let mut options = Vec::from(VALGRIND_OPTIONS.map(OsString::from));
        for (option, value) in
            [("--unspool-socket=", server.socket()), ("--unspool-log=", server.log())]
        {
            options.push([option.as_ref(), value.as_os_str()].into_iter().collect());
        }
        let stack = getrlimit(Resource::Stack).current.unwrap_or(u64::MAX).min(*STACK_SIZES.end());
        if STACK_SIZES.contains(&stack) {
            options.push(format!("--main-stacksize={stack}").into());
        }
        options.extend_from_slice(core_options);
        options.push("--".into());
        Ok(Self { path, options })
    }

    /// Starts `command`, and returns its process ID. Another thread sends its end to `events`.
    pub fn start(
        &self,
        command: &[OsString],
        only: Vec<ProgramPattern>,
        events: Sender<Event>,
    ) -> Result<u32, Error> {
        let mut started = if only.is_empty() { self.command(command)? } else { native(command)? };
        unspool_caller::run_as_caller(&mut started)
            .map_err(|error| Error::Io("start the command", error))?;
        if !only.is_empty() {
            return only::start(self.clone(), started, only, events);
        }
        let mut child =
            started.spawn().map_err(|error| Error::Io("start the counting tool", error))?;
        let pid = child.id();
        thread::spawn(move || events.send(Event::Ended(child.wait())).is_ok());
        Ok(pid)
    }

    /// What runs `command` under the tool.
    pub fn command(&self, command: &[OsString]) -> Result<Command, Error> {
        if let Some(why) = obstacle(&program_of(command)?) {
            return Err(Error::Command(command[0].clone().into(), io::Error::other(why)));
        }
        let mut tool = Command::new(&self.path);
        tool.args(&self.options).args(command);
        Ok(tool)
    }
}

fn native(command: &[OsString]) -> Result<Command, Error> {
    program_of(command)?;
    let mut native = Command::new(&command[0]);
    native.args(&command[1..]);
    Ok(native)
}

fn program_of(command: &[OsString]) -> Result<PathBuf, Error> {
    let name = Path::new(&command[0]);
    find_program(name).map_err(|error| Error::Command(name.into(), error))
}

/// The file that a shell would run for `name`.
fn find_program(name: &Path) -> io::Result<PathBuf> {
    let executable = |path: PathBuf| {
        rustix::fs::access(&path, rustix::fs::Access::EXEC_OK)?;
        if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { Ok(path) }
    };
    if name.as_os_str().as_encoded_bytes().contains(&b'/') {
        return executable(name.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).find_map(|it| executable(it.join(name)).ok());
    found.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "it is not on the PATH"))
}

/// Why the tool cannot run what process `pid` is about to execute, or reach `socket` from there.
pub fn obstacle_to_following(pid: u32, path: &Path, socket: &Path) -> Option<&'static str> {
    let thread = live_thread(pid);
    let status = std::fs::read_to_string(thread.join("status")).unwrap_or_default();
    let users = status.lines().find_map(|line| line.strip_prefix("Uid:"));
    let user = users.and_then(|users| users.split_whitespace().nth(1)?.parse::<u32>().ok());
    let seen_there =
        thread.join("root").join(socket.strip_prefix("/").unwrap_or(socket)).try_exists();
    if user.is_some_and(|user| user != 0 && user != rustix::process::geteuid().as_raw()) {
        Some("it runs as another user")
    } else if matches!(seen_there, Ok(false)) {
        Some("it does not see unspool's temporary folder")
    } else {
        obstacle(&thread.join("cwd").join(path))
    }
}

/// The folder in `/proc` of a thread of `pid`. The main one's is of no use once that has ended.
pub fn live_thread(pid: u32) -> PathBuf {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let threads = std::fs::read_dir(process.join("task")).into_iter().flatten().flatten();
    threads.map(|it| it.path()).find(|it| it.join("root").read_link().is_ok()).unwrap_or(process)
}

/// Why the tool cannot run the program at `path`, if it cannot.
pub fn obstacle(path: &Path) -> Option<&'static str> {
    let mut file = Root::open_own(path).ok()?;
    if file.metadata().ok()?.mode() & (libc::S_ISUID | libc::S_ISGID) != 0 {
        return Some("it changes its user or group");
    }
    let mut header = [0; 20];
    file.read_exact(&mut header).ok()?;
    let machine = if HOST == Arch::Arm64 { libc::EM_AARCH64 } else { libc::EM_X86_64 };
    let is_native =
        header[libc::EI_CLASS] == libc::ELFCLASS64 && header[18..] == machine.to_le_bytes();
    (header.starts_with(b"\x7fELF") && !is_native).then_some("it is for another architecture")
}

/// The command line of a process under the tool, without the tool's part.
pub fn command_of(pid: u32) -> String {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let line = String::from_utf8_lossy(&line);
    let words = line.split_terminator('\0').skip(1).skip_while(|word| word.starts_with("--"));
    words.collect::<Vec<_>>().join(" ")
}

/// The variables that the program of a process was started with.
pub fn environment_of(pid: u32) -> Vec<u8> {
    std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default()
}

pub fn parent_of(pid: u32) -> Option<u32> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// Whether `path` is a program for process `pid`. A search of the `PATH` executes many that are not.
pub fn is_program(pid: u32, path: &Path) -> bool {
    find_program(&live_thread(pid).join("cwd").join(path)).is_ok()
}
