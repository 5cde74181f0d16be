//! Files mapped into memory, which survive being truncated.
//!
//! Touching a mapped page past a file's new end raises SIGBUS. A handler puts zeros in its place
//! and marks the file, so parsers see damaged input and callers can discard what they read.
//!
//! A page of a file on NFS or FUSE could take for ever to arrive. In such a file's place an empty one
//! is mapped, so that every first touch raises SIGBUS. The handler then reads that part through a
//! [`GuardedFile`], and treats a read that fails as a truncation.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::{io, ptr};

use rustix::fs::MemfdFlags;
use rustix::mm::{Advice, MapFlags, MremapFlags, ProtFlags};

use crate::GuardedFile;

/// The kernel's default limit on the mappings of one process.
const MAX_FILES: usize = 65536;
/// How much of a remote file is read at once. It is a multiple of every page size.
const PART_BYTES: usize = 128 << 10;

/// A mapping, in a form that a signal handler can read without a lock. Free while `start` is zero.
struct Slot {
    start: AtomicUsize,
    length: AtomicUsize,
    truncated: AtomicBool,
    /// The file, if the handler has to read it.
    remote: AtomicPtr<GuardedFile>,
}

static SLOTS: [Slot; MAX_FILES] = [const {
    Slot {
        start: AtomicUsize::new(0),
        length: AtomicUsize::new(0),
        truncated: AtomicBool::new(false),
        remote: AtomicPtr::new(ptr::null_mut()),
    }
}; MAX_FILES];

/// The contents of a file, paged in on demand.
pub struct MappedFile {
    file: Arc<GuardedFile>,
    stamp: Stamp,
    start: usize,
    length: usize,
    slot: &'static Slot,
}

/// Size and modification time.
type Stamp = (u64, i64, i64);

fn stamp(file: &GuardedFile) -> io::Result<Stamp> {
    file.metadata().map(|metadata| (metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
}

impl MappedFile {
    /// Maps all of `file`.
    pub fn new(file: File) -> io::Result<Self> {
        PREVIOUS_HANDLER.get_or_init(install_handler);
        let file = Arc::new(GuardedFile::from(file));
        let stamp = stamp(&file)?;
        let length = stamp.0 as usize;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe { map(&file, 0, length, MapFlags::empty())? };
        let claim = |slot: &&Slot| slot.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok();
        let Some(slot) = SLOTS.iter().filter(|slot| slot.start.load(SeqCst) == 0).find(claim)
        else {
            // SAFETY: this is the mapping made above, and nothing refers to it.
            unsafe { rustix::mm::munmap(start as *mut c_void, length.max(1))? };
            return Err(io::Error::other("too many files are mapped"));
        };
        slot.truncated.store(false, SeqCst);
        let remote = if file.local().is_some() { ptr::null() } else { Arc::as_ptr(&file) };
        slot.remote.store(remote.cast_mut(), SeqCst);
        slot.length.store(length, SeqCst);
        let mapped = Self { file, stamp, start, length, slot };
        // With zeros for its header, it would pass for some other kind of file.
        if !remote.is_null() && length > 0 {
            // SAFETY: the range is that of the mapping made above.
            unsafe { fetch(&mapped.file, start, length, 0)? };
        }
        Ok(mapped)
    }

    /// The file's bytes. Those that a truncation took away read as zeros.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range stays mapped and readable until `drop`. Another process can change
        // the bytes, as with any mapped file; they are only read through checked slices.
        unsafe { std::slice::from_raw_parts(self.start as *const u8, self.length) }
    }

    /// Takes its pages out of unspool's resident memory. They come back when they are read.
    pub fn release_pages(&self) {
        let Self { file, start, length, .. } = self;
        // SAFETY: the mapping is ours and is never written, so its bytes stay as they are.
        unsafe {
            match file.local() {
                Some(_) => drop(rustix::mm::madvise(*start as _, *length, Advice::LinuxDontNeed)),
                None => drop(map(file, *start, *length, MapFlags::FIXED)),
            }
        }
    }

    /// Whether the file was written to, truncated or out of reach at any time since it was mapped.
    /// Costs a system call.
    pub fn has_changed(&self) -> bool {
        let truncated = &self.slot.truncated;
        if !truncated.load(SeqCst) && stamp(&self.file).ok() != Some(self.stamp) {
            truncated.store(true, SeqCst);
        }
        truncated.load(SeqCst)
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        self.slot.length.store(0, SeqCst);
        self.slot.start.store(0, SeqCst);
        // SAFETY: the mapping is ours, and every borrow of it has ended.
        let _ = unsafe { rustix::mm::munmap(self.start as *mut c_void, self.length.max(1)) };
    }
}

/// Maps `file`, or an empty file if it is remote, and returns the address.
///
/// # Safety
/// With `MapFlags::FIXED`, `start` and `length` must be those of that file's own mapping.
unsafe fn map(
    file: &GuardedFile,
    start: usize,
    length: usize,
    flags: MapFlags,
) -> io::Result<usize> {
    let empty;
    let file = if let Some(file) = file.local() {
        file
    } else {
        empty = File::from(rustix::fs::memfd_create("remote", MemfdFlags::CLOEXEC)?);
        &empty
    };
    let (protection, flags) = (ProtFlags::READ, MapFlags::PRIVATE | flags);
    // SAFETY: the caller vouches for any memory that this replaces.
    Ok(unsafe { rustix::mm::mmap(start as _, length.max(1), protection, flags, file, 0)? } as usize)
}

/// Reads the part of a remote file around `offset` into its place.
///
/// # Safety
/// `start` and `length` must be those of that file's own mapping, and `offset` must lie in it.
unsafe fn fetch(file: &GuardedFile, start: usize, length: usize, offset: usize) -> io::Result<()> {
    let offset = offset - offset % PART_BYTES;
    let size = PART_BYTES.min(length - offset);
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the part is filled in new memory and then moved, so no thread sees it half done.
    unsafe {
        let part =
            rustix::mm::mmap_anonymous(ptr::null_mut(), size, protection, MapFlags::PRIVATE)?;
        let bytes = std::slice::from_raw_parts_mut(part.cast::<u8>(), size);
        let place = (start + offset) as *mut c_void;
        let outcome = file.at(offset as u64).read_exact(bytes).and_then(|()| {
            Ok(rustix::mm::mremap_fixed(part, size, size, MremapFlags::MAYMOVE, place).map(drop)?)
        });
        if outcome.is_err() {
            let _ = rustix::mm::munmap(part, size);
        }
        outcome
    }
}

static PREVIOUS_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

fn install_handler() -> libc::sigaction {
    PAGE_SIZE.store(rustix::param::page_size(), SeqCst);
    // SAFETY: all zeros is a valid `sigaction`. The handler allocates and starts a thread only for a
    // fault in a remote file's bytes, which neither the allocator nor the thread library ever reads.
    // That takes more room than a thread's alternate stack has.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to an `SA_SIGINFO` handler.
    let address = unsafe { (*info).si_addr() } as usize;
    for slot in &SLOTS {
        let (start, length) = (slot.start.load(SeqCst), slot.length.load(SeqCst));
        if address.wrapping_sub(start) < length {
            // SAFETY: the faulting thread has borrowed the `MappedFile`, which holds the file.
            if let Some(file) = unsafe { slot.remote.load(SeqCst).as_ref() }
                // SAFETY: the slot describes that file's mapping.
                && unsafe { fetch(file, start, length, address - start) }.is_ok()
            {
                return;
            }
            slot.truncated.store(true, SeqCst);
            let page = address & !(PAGE_SIZE.load(SeqCst) - 1);
            let (rest, flags) = (start + length - page, MapFlags::PRIVATE | MapFlags::FIXED);
            // SAFETY: this replaces the tail of a mapping that the faulting thread has borrowed.
            let zeros =
                unsafe { rustix::mm::mmap_anonymous(page as _, rest, ProtFlags::READ, flags) };
            if zeros.is_ok() {
                return;
            }
        }
    }
    if let Some(previous) = PREVIOUS_HANDLER.get() {
        // SAFETY: this restores a valid action, which gets the fault when it repeats.
        unsafe { libc::sigaction(signal, previous, ptr::null_mut()) };
    }
}
