//! Taking the caller's rights. Linux keeps them for each thread, and these calls change only one.

use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{DumpableBehavior, Gid, Uid, getgid, getgroups, getuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::account::Caller;

const ADVICE: &str = "Under sudo, unspool writes with your own rights. \
                      To write as root, start it with `sudo env -u SUDO_UID`.";

/// Does `work` with no more rights than the caller has. Calls may nest, and other threads stay root.
pub fn as_caller<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let Some(caller) = Caller::get()? else { return work() };
    let _root;
    if getuid().is_root() {
        _root = Root { gid: getgid(), groups: getgroups()? };
        caller.assume(Uid::ROOT).map_err(cannot_become)?;
    }
    work().map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied if !error.to_string().ends_with(ADVICE) => {
            io::Error::new(error.kind(), format!("{error}\n{ADVICE}"))
        }
        _ => error,
    })
}

/// Makes `command` run as the caller, with their groups, their home and their ignored signals.
#[expect(unsafe_code, reason = "the standard library sets groups only on nightly")]
pub fn run_as_caller(command: &mut Command) -> io::Result<()> {
    crate::keep_signals_ignored(command);
    let Some(caller) = Caller::get()? else { return Ok(()) };
    if let Some(account) = &caller.account {
        command.env("USER", &account.name).env("LOGNAME", &account.name).env("HOME", &account.home);
    }
    if getuid().is_root() {
        // SAFETY: the closure only makes system calls, in a child that has one thread.
        unsafe { command.pre_exec(|| caller.assume(caller.uid)) };
    }
    Ok(())
}

/// Gives up root for good, in a command that has no use for it. Call it before any thread starts.
pub fn become_caller() -> io::Result<()> {
    let Some(caller) = Caller::get()? else { return Ok(()) };
    caller.assume(caller.uid).map_err(cannot_become)?;
    // A process that has changed its user cannot be traced, nor can its children before `exec`.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}

fn cannot_become(cause: io::Error) -> io::Error {
    io::Error::other(format!("cannot become the user who called sudo: {cause}\n{ADVICE}"))
}

impl Caller {
    /// The thread loses its capabilities, and can get them back only if `saved` is root.
    fn assume(&self, saved: Uid) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(set_thread_res_uid(self.uid, self.uid, saved)?)
    }
}

/// Makes the thread root again when dropped.
struct Root {
    gid: Gid,
    groups: Vec<Gid>,
}

impl Drop for Root {
    fn drop(&mut self) {
        // These fail only where the change that they undo has failed too.
        let _ = set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT);
        let _ = set_thread_res_gid(self.gid, self.gid, self.gid);
        let _ = set_thread_groups(&self.groups);
    }
}
