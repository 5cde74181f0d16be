//! Reading the memory of a running process.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use unspool_binary::ProcessAddress;

use super::Process;
use crate::Memory;

/// The memory of a running process. Each read is a system call, and sees that moment's bytes.
#[derive(Debug)]
pub struct LiveMemory {
    tid: u32,
    /// Slower than `process_vm_readv`, but it outlives any one thread, passes seccomp filters
    /// and reads execute-only pages. Only the process's owner can open it.
    file: Option<File>,
}

impl LiveMemory {
    pub(super) fn new(process: Process) -> io::Result<Self> {
        let tid = process.live_thread()?;
        let file = File::open(process.thread_file(tid, "mem")).ok();
        // The kernel checks permission before the address, so `EFAULT` means that we may read.
        match copy(tid, ProcessAddress(0), &mut [0]) {
            Err(error) if file.is_none() && error.raw_os_error() != Some(libc::EFAULT) => {
                Err(error)
            }
            _ => Ok(Self { tid, file }),
        }
    }
}

impl Memory for LiveMemory {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        if copy(self.tid, address, buffer).is_ok_and(|copied| copied == buffer.len()) {
            return Some(());
        }
        self.file.as_ref()?.read_exact_at(buffer, address.0).ok()
    }
}

fn copy(tid: u32, address: ProcessAddress, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address.0 as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes only to `buffer`, and checks the other process's address itself.
    let copied = unsafe { libc::process_vm_readv(tid as i32, &local, 1, &remote, 1, 0) };
    usize::try_from(copied).map_err(|_| io::Error::last_os_error())
}
