//! What a thread is doing, as far as the kernel shows without stopping it.

use std::{fs, io};

use unspool_binary::{Arch, ProcessAddress};

use super::Process;
use super::process::Status;
use crate::register_set::argument_registers;
use crate::{Registers, SystemCall, Thread};

impl Process {
    /// Looks at one thread. If [`Self::has_stayed`] holds later, all of this is of one moment.
    pub fn thread(self, tid: u32) -> io::Result<Thread> {
        let status = self.status(tid)?;
        let (registers, system_call) = self.resting_place(tid).unzip();
        Ok(Thread {
            tid,
            name: self.thread_name(tid).ok(),
            state: Some(status.state()),
            kernel_stack: if registers.is_some() { self.kernel_stack(tid) } else { Vec::new() },
            registers,
            system_call: system_call.flatten(),
            switches: switches(&status),
        })
    }

    /// Whether `thread` was at rest when it was seen, and has not run since.
    pub fn has_stayed(self, thread: &Thread) -> bool {
        // A thread that is off the processor now has counted every run that it made.
        thread.registers.is_some()
            && self.resting_place(thread.tid).is_some()
            && self.status(thread.tid).is_ok_and(|status| switches(&status) == thread.switches)
    }

    /// The file reads `running`, or `-1 SP PC`, or `NUMBER ARGUMENT... SP PC`.
    fn resting_place(self, tid: u32) -> Option<(Registers, Option<SystemCall>)> {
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

fn switches(status: &Status) -> u64 {
    let labels = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
    labels.into_iter().filter_map(|label| status.number::<u64>(label)).sum()
}
