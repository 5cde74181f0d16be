//! What a thread is doing, as far as the kernel shows without stopping it.

use std::{fs, io};

use unspool_binary::{Arch, ProcessAddress};

use super::Process;
use crate::register_set::argument_registers;
use crate::{Registers, State, SystemCall, Thread};

impl Process {
    /// Looks at one thread. If [`Self::has_stayed`] holds later, all of this is of one moment.
    pub fn thread(self, tid: u32) -> io::Result<Thread> {
        let status = self.status(tid)?;
        let (registers, system_call) = self.resting_place(tid).unzip();
        Ok(Thread {
            tid,
            inner_tid: status.innermost("NSpid").unwrap_or(tid),
            name: self.thread_name(tid).ok(),
            state: Some(status.state()),
            kernel_stack: if registers.is_some() { self.kernel_stack(tid) } else { Vec::new() },
            registers,
            system_call: system_call.flatten(),
            switches: status.switches().iter().sum(),
            write: system_call.flatten().and_then(|call| self.unfinished_write(tid, &call)),
        })
    }

    /// Whether `thread` was at rest when it was seen, and has run none of its own code since.
    pub fn has_stayed(self, thread: &Thread) -> bool {
        // A long write wakes each time that its reader makes room.
        if thread.write.is_some() {
            return thread.write == self.writes_made(thread.tid);
        }
        // A thread that is off the processor now has counted every run that it made. Reading its
        // resting place waits until it is off, for those who may read that.
        let is_off = thread.registers.is_none() || self.resting_place(thread.tid).is_some();
        is_off
            && thread.state != Some(State::Running)
            && self.status(thread.tid).is_ok_and(|status| {
                status.state() != State::Running
                    && status.switches().iter().sum::<u64>() == thread.switches
            })
    }

    /// If `tid` sleeps in `call`, and that is a write, the [`Self::writes_made`] until it returns.
    pub(super) fn unfinished_write(self, tid: u32, call: &SystemCall) -> Option<u64> {
        let is_write = matches!(call.name(Arch::HOST), Some("write" | "writev"));
        let made = is_write.then(|| self.writes_made(tid))??;
        (self.resting_place(tid)?.1 == Some(*call)).then_some(made)
    }

    /// How many of its writes have returned.
    pub(super) fn writes_made(self, tid: u32) -> Option<u64> {
        let counts = fs::read_to_string(self.thread_file(tid, "io")).ok()?;
        counts.lines().find_map(|line| line.strip_prefix("syscw: ")?.parse().ok())
    }

    /// The file reads `running`, or `-1 SP PC`, or `NUMBER ARGUMENT... SP PC`.
    pub(super) fn resting_place(self, tid: u32) -> Option<(Registers, Option<SystemCall>)> {
        let text = fs::read_to_string(self.thread_file(tid, "syscall")).ok()?;
        let (number, rest) = text.split_once(' ')?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let words: Vec<u64> = rest.split_whitespace().map(hex).collect::<Option<_>>()?;
        // A thread that has exited has zeros.
        let (arguments, &[sp, pc]) = words.split_last_chunk().filter(|(_, [sp, _])| *sp != 0)?;
        let (pc, pointer_auth_mask) = (ProcessAddress(pc), crate::own_pointer_auth_mask());
        let mut registers = Registers { pc, pointer_auth_mask, ..Registers::default() };
        registers.set(Arch::HOST.stack_pointer(), sp);
        for (number, &value) in argument_registers(Arch::HOST).into_iter().zip(arguments) {
            registers.set(number, value);
        }
        let call = number.parse().ok().zip(arguments.try_into().ok());
        Some((registers, call.map(|(number, arguments)| SystemCall { number, arguments })))
    }

    /// `stack` has lines such as `[<0>] do_nanosleep+0x6e/0x150`. `wchan` has one name, or `0`.
    fn kernel_stack(self, tid: u32) -> Vec<String> {
        let read = |name| fs::read_to_string(self.thread_file(tid, name));
        let text = read("stack").or_else(|_| read("wchan")).unwrap_or_default();
        let names = text.lines().filter_map(|line| line.split('+').next()?.rsplit(' ').next());
        names.filter(|name| !name.starts_with('0')).map(str::to_owned).collect()
    }
}
