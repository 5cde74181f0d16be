//! The services of Valgrind's core, which `shim/core.c` provides.

#![expect(unsafe_code, reason = "these are calls into C")]

use core::ffi::{CStr, c_char, c_int};
use core::ops::Range;

/// `struct mapping` in `shim.h`.
#[repr(C)]
#[derive(Default)]
struct RawMapping {
    start: u64,
    end: u64,
    offset: u64,
    inode: u64,
    path: *const c_char,
}

unsafe extern "C" {
    safe fn shim_mapping(address: u64, mapping: &mut RawMapping) -> bool;
    safe fn shim_is_readable(address: u64, size: usize) -> bool;
    fn shim_connect(path: *const c_char) -> c_int;
    fn shim_send(fd: c_int, bytes: *const u8, size: usize) -> bool;
    fn shim_receive(fd: c_int, bytes: *mut u8, size: usize) -> bool;
    fn shim_close(fd: c_int);
    /// The running thread's register for Go's `g`.
    pub safe fn shim_goroutine() -> u64;
    /// Sets Valgrind up for Go, before any of its code is translated.
    pub safe fn shim_prepare_for_go();
    /// Discards all generated code. It may not be called from there.
    pub safe fn shim_translate_again();
    #[link_name = "shim_clocks"]
    pub safe fn clocks() -> Clocks;
}

/// `struct clocks` in `shim.h`.
#[repr(C)]
pub struct Clocks {
    pub wall: u64,
    pub cpu: u64,
}

/// A range of the program's memory that may hold code.
pub struct Mapping {
    pub addresses: Range<u64>,
    pub file: Option<MappedFile>,
}

pub struct MappedFile {
    pub path: alloc::vec::Vec<u8>,
    pub inode: u64,
    pub offset: u64,
}

/// The executable mapping that holds `address`.
pub fn mapping(address: u64) -> Option<Mapping> {
    let mut raw = RawMapping::default();
    shim_mapping(address, &mut raw).then(|| {
        let file = (!raw.path.is_null()).then(|| {
            // SAFETY: Valgrind keeps the name for as long as the mapping lasts.
            let path = unsafe { CStr::from_ptr(raw.path) }.to_bytes().into();
            MappedFile { path, inode: raw.inode, offset: raw.offset }
        });
        Mapping { addresses: raw.start..raw.end, file }
    })
}

/// The program's bytes at `address`, if they can be read.
pub fn read<const N: usize>(address: u64) -> Option<[u8; N]> {
    // SAFETY: the range is mapped, and no other thread of the program runs now.
    shim_is_readable(address, N).then(|| unsafe { (address as *const [u8; N]).read_volatile() })
}

/// The program's string at `address`, as far as it can be read.
pub fn read_string(address: u64) -> alloc::vec::Vec<u8> {
    (address..).map_while(|at| read(at).map(|[byte]| byte).filter(|&byte| byte != 0)).collect()
}

/// The strings of a list such as `argv`.
pub fn read_strings(list: u64) -> alloc::vec::Vec<alloc::vec::Vec<u8>> {
    let pointers = (list..).step_by(8).map_while(read).map(u64::from_le_bytes);
    pointers.take_while(|&pointer| pointer != 0).map(read_string).collect()
}

/// A connection that the program can neither see nor close.
pub struct Socket(c_int);

impl Socket {
    pub fn connect(path: &CStr) -> Option<Self> {
        // SAFETY: the path is a string.
        let fd = unsafe { shim_connect(path.as_ptr()) };
        (fd >= 0).then(|| Self(fd))
    }

    pub fn send(&self, bytes: &[u8]) -> Option<()> {
        // SAFETY: the pointer and the size are one slice's.
        unsafe { shim_send(self.0, bytes.as_ptr(), bytes.len()) }.then_some(())
    }

    pub fn receive(&self, bytes: &mut [u8]) -> Option<()> {
        // SAFETY: the pointer and the size are one slice's.
        unsafe { shim_receive(self.0, bytes.as_mut_ptr(), bytes.len()) }.then_some(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: nothing else has the descriptor.
        unsafe { shim_close(self.0) }
    }
}

/// What a program without `std` must define.
#[cfg(feature = "freestanding")]
mod runtime {
    use core::alloc::{GlobalAlloc, Layout};

    unsafe extern "C" {
        safe fn shim_allocate(size: usize) -> *mut u8;
        fn shim_free(block: *mut u8);
        fn shim_panic(message: *const u8) -> !;
    }

    struct Arena;

    // SAFETY: Valgrind's blocks are aligned to 16 bytes, and it ends the process if it has none.
    unsafe impl GlobalAlloc for Arena {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            if layout.align() <= 16 { shim_allocate(layout.size()) } else { core::ptr::null_mut() }
        }

        unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
            // SAFETY: the caller got it from `alloc`.
            unsafe { shim_free(block) }
        }
    }

    #[global_allocator]
    static ARENA: Arena = Arena;

    #[panic_handler]
    fn panic(info: &core::panic::PanicInfo) -> ! {
        // SAFETY: the message ends with a zero.
        unsafe { shim_panic(alloc::format!("{info}\0").as_ptr()) }
    }
}
