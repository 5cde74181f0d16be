//! Memory that the kernel reads and writes while unspool does.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::mm::{MapFlags, ProtFlags};

/// A shared mapping of a perf ring or a BPF array. Every access is checked against its bounds.
pub struct SharedMemory {
    start: *mut u8,
    length: usize,
}

impl SharedMemory {
    pub fn new(fd: BorrowedFd<'_>, length: usize) -> io::Result<Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe {
            rustix::mm::mmap(ptr::null_mut(), length, protection, MapFlags::SHARED, fd, 0)?
        };
        Ok(Self { start: start.cast(), length })
    }

    pub fn u32_at(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4));
        // SAFETY: it is in bounds and aligned, and lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.at(offset, 4).cast()) }
    }

    pub fn u64_at(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: it is in bounds and aligned, and lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8).cast()) }
    }

    /// Reads bytes that the kernel has finished writing.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) {
        // SAFETY: the source is in bounds, and no reference to it exists.
        unsafe {
            ptr::copy_nonoverlapping(
                self.at(offset, buffer.len()),
                buffer.as_mut_ptr(),
                buffer.len(),
            )
        }
    }

    /// Writes bytes that the kernel has not been told of yet.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        // SAFETY: the destination is in bounds, and no reference to it exists.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len())
        }
    }

    fn at(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.length && length <= self.length - offset);
        self.start.wrapping_add(offset)
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every borrow of it has ended.
        let _ = unsafe { rustix::mm::munmap(self.start.cast(), self.length) };
    }
}
