//! Under `sudo`, root is for unspool alone: the command and the files are the caller's.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

/// The user who called `sudo`.
pub struct Caller {
    uid: u32,
    gid: u32,
    groups: Vec<Gid>,
    /// The variables that `sudo` has set to root's.
    variables: Vec<(&'static str, String)>,
}

impl Caller {
    /// `None` unless unspool is root through `sudo`.
    pub fn find() -> Result<Option<Self>> {
        let number =
            |name| std::env::var(name).ok()?.parse::<u32>().ok().filter(|&id| id != u32::MAX);
        if !rustix::process::getuid().is_root() || std::env::var_os("SUDO_UID").is_none() {
            return Ok(None);
        }
        let ids = number("SUDO_UID").zip(number("SUDO_GID"));
        let (uid, gid) =
            ids.context("SUDO_UID and SUDO_GID name no user; unset them to run as root")?;
        // These tools know the site's directory services, which a static build of unspool would not.
        let entry = output_of("getent", &["passwd", &uid.to_string()]);
        let (variables, groups) = match entry.split(':').collect::<Vec<_>>()[..] {
            [name, _, _, _, _, home, _] => {
                let variables = [("USER", name), ("LOGNAME", name), ("HOME", home)];
                (
                    variables.map(|(key, value)| (key, value.to_owned())).into(),
                    output_of("id", &["-G", name]),
                )
            }
            _ => Default::default(),
        };
        let groups =
            groups.split_whitespace().filter_map(|id| id.parse().ok()).map(Gid::from_raw).collect();
        Ok((uid != 0).then_some(Self { uid, gid, groups, variables }))
    }

    pub fn run_as(&self, command: &mut Command) {
        command.envs(self.variables.iter().cloned());
        // SAFETY: the closure only makes system calls, in a child that has one thread.
        unsafe { command.pre_exec(self.switch()) };
    }

    /// Makes the thread that calls the result the caller's, for good.
    fn switch(&self) -> impl Fn() -> io::Result<()> + Send + Sync + use<> {
        let (uid, gid, groups) =
            (Uid::from_raw(self.uid), Gid::from_raw(self.gid), self.groups.clone());
        move || {
            set_thread_groups(&groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            Ok(set_thread_res_uid(uid, uid, uid)?)
        }
    }
}

/// Does `work` with no more rights than `caller` has, who may have put a link in a file's place.
pub fn as_caller<T: Send>(
    caller: Option<&Caller>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let Some(switch) = caller.map(Caller::switch) else { return work() };
    let run = move || {
        switch().context("cannot become the user who called sudo")?;
        work()
    };
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn output_of(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output();
    output
        .map(|output| String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
        .unwrap_or_default()
}
