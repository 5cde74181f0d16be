//! The registers of a sleeping thread, read without waking it.
#![allow(unsafe_code)]

use std::io::Read;
use std::ptr::NonNull;

use libbpf_rs::{AsRawLibbpf, Iter, Link, Object, ObjectBuilder, PrintLevel, libbpf_sys};
use unspool_binary::{Arch, ProcessAddress};

use crate::{Process, Registers, register_set};

/// What the program writes for each thread: the general registers, and then the thread pointer.
const RECORD_SIZE: usize = 8 * match Arch::HOST {
    Arch::X86_64 => 21 + 1,
    Arch::Arm64 => 34 + 1,
};

#[repr(C, align(8))]
struct Aligned<Bytes: ?Sized>(Bytes);

static PROGRAM: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/saved_registers.bpf.o")));

/// A BPF task iterator. It takes Linux 6.1, and root or `CAP_BPF` and `CAP_PERFMON`.
#[derive(Debug)]
pub struct SavedRegisters(Object);

impl SavedRegisters {
    /// `None` if this user or this kernel cannot.
    pub fn load() -> Option<Self> {
        libbpf_rs::set_print(Some((PrintLevel::Warn, |_, text| {
            tracing::debug!("{}", text.trim())
        })));
        let opened = ObjectBuilder::default().open_memory(&PROGRAM.0);
        let loaded = opened.and_then(|object| object.load());
        loaded.inspect_err(|error| tracing::debug!("no task iterator: {error}")).ok().map(Self)
    }

    /// All the registers of each thread of `process`. They mean something only for one that sleeps
    /// throughout. Nothing says which thread has which, except for its stack pointer.
    pub fn of(&self, process: Process) -> Option<Vec<Registers>> {
        let mut bytes = Vec::new();
        Iter::new(&self.attach_to(process)?).ok()?.read_to_end(&mut bytes).ok()?;
        let parse = |record: &[u8]| {
            Some(Registers {
                thread_pointer: ProcessAddress(u64::from_le_bytes(*record.last_chunk()?)),
                pointer_auth_mask: crate::own_pointer_auth_mask(),
                ..register_set::general(Arch::HOST, record)?.0
            })
        };
        bytes.chunks_exact(RECORD_SIZE).map(parse).collect()
    }

    /// An iterator over that one process, which libbpf-rs has no call for.
    ///
    /// Kernels before 6.1 refuse this filter. They would ignore one for a single thread, and list
    /// the whole machine.
    fn attach_to(&self, process: Process) -> Option<Link> {
        let program = self.0.progs().next()?;
        let mut filter = libbpf_sys::bpf_iter_link_info::default();
        filter.task.pid = process.pid;
        let options = libbpf_sys::bpf_iter_attach_opts {
            sz: size_of::<libbpf_sys::bpf_iter_attach_opts>() as _,
            link_info: &raw mut filter,
            link_info_len: size_of_val(&filter) as u32,
            ..Default::default()
        };
        // SAFETY: the program and the options outlive the call, and nothing else owns the link.
        unsafe {
            let link =
                libbpf_sys::bpf_program__attach_iter(program.as_libbpf_object().as_ptr(), &options);
            Some(Link::from_ptr(NonNull::new(link)?))
        }
    }
}

/// The list of robust mutexes that `tid` has told the kernel of. glibc keeps its head in the
/// thread's descriptor. Whoever may read a process may ask for this.
pub fn robust_list(tid: u32) -> Option<ProcessAddress> {
    let (mut head, mut size) = (0u64, 0usize);
    // SAFETY: the kernel writes one word to each.
    unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut head, &raw mut size) };
    (head != 0).then_some(ProcessAddress(head))
}
