//! A child process that runs one instruction at a time.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// A thread, by its ID. Its process is killed when this is dropped.
pub struct Tracee {
    id: u32,
    has_exited: Cell<bool>,
}

impl Tracee {
    /// Starts `command`, stopped at its first instruction.
    pub fn start(mut command: Command) -> Self {
        let ask_for_tracing = || {
            // SAFETY: this request takes no pointer.
            unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize) };
            Ok(())
        };
        // SAFETY: the closure makes one system call.
        let tracee = Self::of(unsafe { command.pre_exec(ask_for_tracing) }.spawn().unwrap().id());
        assert_eq!(tracee.wait(), Some(libc::SIGTRAP));
        tracee
    }

    /// Stops a thread that is running.
    pub fn attach(id: u32) -> Self {
        // SAFETY: this request takes no pointer.
        assert_eq!(unsafe { libc::ptrace(libc::PTRACE_ATTACH, id, 0usize, 0usize) }, 0);
        let tracee = Self::of(id);
        assert_eq!(tracee.wait(), Some(libc::SIGSTOP));
        tracee
    }

    fn of(id: u32) -> Self {
        Self { id, has_exited: Cell::new(false) }
    }

    /// Its ID.
    pub fn pid(&self) -> u32 {
        self.id
    }

    /// The address of its program's first instruction.
    pub fn entry(&self) -> u64 {
        let vector = std::fs::read(format!("/proc/{}/auxv", self.id)).unwrap();
        let words: Vec<_> = vector.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect();
        words.chunks(2).find(|pair| pair[0] == libc::AT_ENTRY).unwrap()[1]
    }

    /// Runs until it has started a thread, and returns that, stopped at its first instruction.
    pub fn run_to_new_thread(&self) -> Self {
        let (options, mut id) = (libc::PTRACE_O_TRACECLONE as usize, 0u64);
        // SAFETY: this request takes no pointer.
        unsafe { libc::ptrace(libc::PTRACE_SETOPTIONS, self.pid(), 0usize, options) };
        assert_eq!(self.run(), Some(libc::SIGTRAP));
        // SAFETY: the ID is ours to write.
        unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, self.pid(), 0usize, &raw mut id) };
        let thread = Self::of(id as u32);
        assert_eq!(thread.wait(), Some(libc::SIGSTOP));
        thread
    }

    /// Runs to the next signal, and returns it.
    pub fn run(&self) -> Option<i32> {
        // SAFETY: this request takes no pointer.
        unsafe { libc::ptrace(libc::PTRACE_CONT, self.pid(), 0usize, 0usize) };
        self.wait()
    }

    /// Runs one instruction, or enters the handler of `signal`. `None` once it has exited.
    pub fn step(&self, signal: i32) -> Option<i32> {
        // SAFETY: this request takes no pointer.
        unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, self.pid(), 0usize, signal as usize) };
        self.wait()
    }

    /// Whether `code` is an instruction that [`Self::store_exclusive`] has to do.
    pub fn is_store_exclusive(code: u32) -> bool {
        cfg!(target_arch = "aarch64") && code & 0x3fe0_7c00 == 0x0800_7c00
    }

    /// Does what the next instruction would, which is arm64's `stxr` or `stlxr` with the encoding
    /// `code`. A step loses the reservation, so the processor would fail that for ever.
    pub fn store_exclusive(&self, code: u32) {
        let mut registers = [0u64; 34];
        let transfer = |request, registers: &mut [u64; 34]| {
            let mut place =
                libc::iovec { iov_base: registers.as_mut_ptr().cast(), iov_len: 34 * 8 };
            // SAFETY: it describes `registers`, which are ours to write.
            unsafe {
                libc::ptrace(request, self.pid(), libc::NT_PRSTATUS as usize, &raw mut place)
            };
        };
        transfer(libc::PTRACE_GETREGSET, &mut registers);
        let [status, address, source] = [16, 5, 0].map(|low| (code >> low & 31) as usize);
        let value = if source == 31 { 0 } else { registers[source] }.to_le_bytes();
        let memory = File::options().write(true).open(format!("/proc/{}/mem", self.id)).unwrap();
        memory.write_all_at(&value[..1 << (code >> 30)], registers[address]).unwrap();
        (registers[status], registers[32]) = (0, registers[32] + 4);
        transfer(libc::PTRACE_SETREGSET, &mut registers);
    }

    fn wait(&self) -> Option<i32> {
        let mut status = 0;
        // SAFETY: the status is ours to write.
        unsafe { libc::waitpid(self.pid() as i32, &mut status, libc::__WALL) };
        self.has_exited.set(!libc::WIFSTOPPED(status));
        assert!(libc::WIFSTOPPED(status) || status == 0, "the program failed: {status:#x}");
        libc::WIFSTOPPED(status).then(|| libc::WSTOPSIG(status))
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        if !self.has_exited.get() {
            // SAFETY: the ID stays this thread's until it is waited for.
            unsafe {
                libc::kill(self.id as i32, libc::SIGKILL);
                libc::waitpid(self.id as i32, std::ptr::null_mut(), libc::__WALL);
            }
        }
    }
}
