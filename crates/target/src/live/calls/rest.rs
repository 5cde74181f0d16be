//! The part of a system call that a stop has left undone.
//!
//! A call counts as cut short only if nothing but a signal, an error, a timeout or the end of a
//! file gives it a short count. A `read` from a pipe, which may return any count, never does.

use unspool_binary::{Arch, ProcessAddress};

use super::OpenFile::{
    self, Datagrams, Endless, Hidden, OtherSocket, Pipe, Regular, Stream, Terminal,
};
use crate::live::Process;
use crate::{Memory, SystemCall};

/// The kernel moves at most this many bytes in a call: `MAX_RW_COUNT`, with pages of 64 KiB.
const MOST_BYTES: u64 = 0x7fff_0000;
/// And takes at most this many buffers or messages: `UIO_MAXIOV`.
const MOST_PIECES: u64 = 1024;
/// The sizes of `struct mmsghdr` and `struct io_event`.
const MESSAGE_SIZE: u64 = 64;
const EVENT_SIZE: u64 = 32;
/// `IORING_ENTER_GETEVENTS`.
const WAITS_FOR_COMPLETIONS: u64 = 1;

/// The files on which a write is finished. On a file of another kind that would do no harm either.
const SINKS: &[OpenFile] = &[Pipe, Terminal, Stream, OtherSocket, Endless, Hidden];

/// A call that has done part of its work.
#[derive(Debug)]
pub struct Rest {
    call: SystemCall,
    /// What it has done, which is its result so far.
    done: u64,
    /// What it has to do before it returns.
    wanted: u64,
    shape: Shape,
}

#[derive(Debug)]
enum Shape {
    /// One run of items. The arguments at `counts` count them. The one at `pointer` points to
    /// them, and comes with the size of an item.
    Run { pointer: Option<(usize, u64)>, counts: &'static [usize] },
    /// The address and length of each buffer in an array of `struct iovec`.
    Buffers { buffers: Vec<[u64; 2]>, is_message: bool },
    /// `io_uring_enter` has submitted its requests, and has yet to wait for their completion.
    Wait,
}

/// One further call.
pub struct Step {
    pub call: SystemCall,
    /// What the call expects to find at the scratch address.
    pub scratch: Vec<u64>,
    /// What it returns if nothing cuts it short.
    pub expected: u64,
}

impl Rest {
    /// The most words that [`Step::scratch`] has.
    pub const SCRATCH_WORDS: u64 = 9;

    /// What is left of `call`, which thread `tid` has ended with a result of `done`.
    pub fn of(process: Process, tid: u32, call: SystemCall, done: u64) -> Option<Self> {
        let [first, second, third, fourth, _, sixth] = call.arguments;
        let run = |wanted, pointer, counts| Some((wanted, Shape::Run { pointer, counts }));
        let bytes = || run(third, Some((1, 1)), &[2]);
        let messages = || run(third.min(MOST_PIECES), Some((1, MESSAGE_SIZE)), &[2]);
        let vector = || buffers(&process.memory().ok()?, second, third, false);
        let message = || message(&process.memory().ok()?, second);
        // With the descriptor, and the kinds of file on which the call would have gone on.
        let ((wanted, shape), file): (_, Option<(u64, &[OpenFile])>) =
            match call.name(Arch::HOST)? {
                "write" => (bytes()?, Some((first, SINKS))),
                "writev" => (vector()?, Some((first, SINKS))),
                "pwritev2" if sixth == 0 => (vector()?, Some((first, SINKS))),
                "read" | "pread64" => (bytes()?, Some((first, &[Endless]))),
                "readv" | "preadv" => (vector()?, Some((first, &[Endless]))),
                "getrandom" => (run(second, Some((0, 1)), &[1])?, None),
                "sendto" if is_plain(fourth) => (bytes()?, Some((first, SINKS))),
                "sendmsg" if is_plain(third) => (message()?, Some((first, SINKS))),
                "recvfrom" if waits_for_all(fourth) => (bytes()?, Some((first, &[Stream]))),
                "recvmsg" if waits_for_all(third) => (message()?, Some((first, &[Stream]))),
                "sendmmsg" | "recvmmsg" if is_plain(fourth) => {
                    (messages()?, Some((first, &[Datagrams])))
                }
                // The kernel moves the offsets of these two along by itself.
                "sendfile" => {
                    (run(fourth, None, &[3])?, Some((first, &[Stream, OtherSocket, Regular])))
                }
                "copy_file_range" => (run(call.arguments[4], None, &[4])?, None),
                "io_getevents" | "io_pgetevents" => {
                    (run(second, Some((3, EVENT_SIZE)), &[1, 2])?, None)
                }
                "io_uring_enter" if fourth & WAITS_FOR_COMPLETIONS != 0 && third as u32 > 0 => {
                    let has_submitted_all = done == u64::from(second as u32);
                    return has_submitted_all.then(|| Self::new(call, done, done + 1, Shape::Wait));
                }
                _ => return None,
            };
        let would_go_on = |(descriptor, kinds): (u64, &[OpenFile])| {
            OpenFile::blocking(process, tid, descriptor).is_some_and(|kind| kinds.contains(&kind))
        };
        let rest = Self::new(call, done, wanted.min(MOST_BYTES), shape);
        (!rest.is_done() && file.is_none_or(would_go_on)).then_some(rest)
    }

    fn new(call: SystemCall, done: u64, wanted: u64, shape: Shape) -> Self {
        Self { call, done, wanted, shape }
    }

    /// The name of the call.
    pub fn name(&self) -> &'static str {
        self.call.name(Arch::HOST).unwrap_or_default()
    }

    /// What the whole call returns, if it ends here.
    pub fn result(&self) -> u64 {
        self.done
    }

    pub fn is_done(&self) -> bool {
        self.done >= self.wanted
    }

    /// Takes note that a step has returned `count`.
    pub fn advance(&mut self, count: u64) {
        match self.shape {
            Shape::Wait => self.wanted = self.done,
            _ => self.done += count,
        }
    }

    /// The call to make next. It has the same number, which a seccomp filter is known to allow.
    pub fn step(&self, scratch_address: u64) -> Step {
        let mut step =
            Step { call: self.call, scratch: Vec::new(), expected: self.wanted - self.done };
        let arguments = &mut step.call.arguments;
        match &self.shape {
            Shape::Run { pointer, counts } => {
                if let Some((at, size)) = *pointer {
                    arguments[at] = arguments[at].wrapping_add(self.done * size);
                }
                counts.iter().for_each(|&at| arguments[at] = arguments[at].wrapping_sub(self.done));
            }
            Shape::Buffers { buffers, is_message } => {
                let [address, length] = first_unused(buffers, self.done);
                (step.scratch, step.expected) = (vec![address, length], length);
                if *is_message {
                    // A `struct msghdr` without an address or control data, which went already.
                    step.scratch.extend([0, 0, scratch_address, 1, 0, 0, 0]);
                    arguments[1] = scratch_address + 16;
                } else {
                    (arguments[1], arguments[2]) = (scratch_address, 1);
                }
            }
            Shape::Wait => arguments[1] = 0,
        }
        step
    }
}

/// Whether the flags of a socket call leave it blocking, and mean the same for each of its parts.
fn is_plain(flags: u64) -> bool {
    let known = libc::MSG_NOSIGNAL | libc::MSG_MORE | libc::MSG_WAITALL | libc::MSG_CMSG_CLOEXEC;
    flags as i32 & !known == 0
}

fn waits_for_all(flags: u64) -> bool {
    is_plain(flags) && flags as i32 & libc::MSG_WAITALL != 0
}

fn message(memory: &dyn Memory, header: u64) -> Option<(u64, Shape)> {
    let field = |offset| memory.read_u64(ProcessAddress(header).plus(offset));
    buffers(memory, field(16)?, field(24)?, true)
}

fn buffers(memory: &dyn Memory, array: u64, count: u64, is_message: bool) -> Option<(u64, Shape)> {
    let mut bytes = vec![0; count.min(MOST_PIECES) as usize * 16];
    memory.read(ProcessAddress(array), &mut bytes)?;
    let buffers = crate::bytes::words(&bytes).as_chunks().0.to_vec();
    let total = buffers.iter().try_fold(0u64, |sum, &[_, length]| sum.checked_add(length))?;
    Some((total, Shape::Buffers { buffers, is_message }))
}

/// What is left of the first buffer that `used` bytes do not fill.
fn first_unused(buffers: &[[u64; 2]], mut used: u64) -> [u64; 2] {
    for &[address, length] in buffers {
        if used < length {
            return [address.wrapping_add(used), length - used];
        }
        used -= length;
    }
    [0, 0]
}
