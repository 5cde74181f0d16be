//! Mounting a file system without changing any tree of mounts.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// From the kernel's uapi/linux/mount.h.
const CLOEXEC: libc::c_uint = 1;
const FSCONFIG_CMD_CREATE: libc::c_uint = 6;

/// The root of a new mount, which lasts as long as the descriptor.
pub fn detached(kind: &CStr) -> io::Result<OwnedFd> {
    let checked =
        |result| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) };
    // SAFETY: the only pointer is a C string, and each descriptor has just been returned.
    unsafe {
        let context = checked(libc::syscall(libc::SYS_fsopen, kind.as_ptr(), CLOEXEC))?;
        let context = OwnedFd::from_raw_fd(context);
        let fd = context.as_raw_fd();
        checked(libc::syscall(
            libc::SYS_fsconfig,
            fd,
            FSCONFIG_CMD_CREATE,
            0usize,
            0usize,
            0usize,
        ))?;
        Ok(OwnedFd::from_raw_fd(checked(libc::syscall(libc::SYS_fsmount, fd, CLOEXEC, 0usize))?))
    }
}
