//! Loading the BPF programs, and saying why a kernel refuses them.

use std::os::unix::fs::MetadataExt;

use libbpf_rs::{Object, ObjectBuilder, PrintLevel};
use unspool_binary::Arch;
use unspool_unwind::ArchData;
use zerocopy::IntoBytes;

use super::layout::{ARENA_PAGE_BYTES, CONTEXTS, Config};
use crate::{Backend, Error, Machine, Mode, Options, perf};

#[repr(C, align(8))]
struct Aligned<Bytes: ?Sized>(Bytes);

static PROGRAMS: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/sampler.bpf.o")));

/// `PROC_PID_INIT_INO` in the kernel's linux/proc_ns.h.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

pub fn load(options: &Options) -> Result<Object, Error> {
    libbpf_rs::set_print(Some((PrintLevel::Warn, log)));
    let cpus = perf::possible_cpus();
    let ring_bytes = (cpus.len() as u32).next_power_of_two().clamp(32, 64) << 20;
    let namespace = std::fs::metadata("/proc/self/ns/pid").map(|namespace| namespace.ino());
    let config = Config {
        arch: ArchData::of(Arch::HOST),
        pid_namespace: namespace.ok().filter(|&inode| inode != FIRST_PID_NAMESPACE).unwrap_or(0)
            as u32,
        pointer_auth_mask: pointer_auth_mask(),
        ring_bytes: ring_bytes.into(),
        min_wait: options.min_wait.as_nanos() as u64,
        times_running: (options.mode == Mode::Wall).into(),
    };

    let mut object = ObjectBuilder::default().name("unspool")?.open_memory(&PROGRAMS.0)?;
    for mut program in object.progs_mut() {
        if program.name().as_encoded_bytes().starts_with(b"waits_") {
            program.set_autoload(options.mode != Mode::Cpu);
        }
    }
    for mut map in object.maps_mut() {
        match map.name().to_str() {
            Some("unspool.rodata") => map.set_initial_value(config.as_bytes())?,
            Some("ring") => map.set_max_entries(ring_bytes)?,
            Some("arena") => {
                map.set_max_entries((options.table_bytes / ARENA_PAGE_BYTES) as u32)?
            }
            Some("walkers") => map.set_max_entries((cpus.last().unwrap_or(&0) + 1) * CONTEXTS)?,
            _ => {}
        }
    }
    Ok(object.load()?)
}

fn log(_level: PrintLevel, message: String) {
    message.lines().for_each(|line| tracing::debug!("{line}"));
}

impl From<libbpf_rs::Error> for Error {
    fn from(error: libbpf_rs::Error) -> Self {
        Self::Unavailable(Backend::Bpf, Machine::read().explain_bpf(&format!("{error:#}")))
    }
}

/// The bits of a code pointer that this CPU, as the kernel has set it up, keeps a signature in.
#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code)]
pub fn pointer_auth_mask() -> u64 {
    // Bit 55 selects the half of the address space, and the top byte is no part of the signature.
    const ALL: u64 = (1 << 55) - 1;
    let mut pointer = ALL;
    // SAFETY: `xpaclri` only strips the link register, and does nothing on a CPU that cannot sign.
    unsafe { std::arch::asm!("hint #7", inout("lr") pointer, options(nomem, nostack, pure)) };
    ALL & !pointer
}

#[cfg(not(target_arch = "aarch64"))]
pub fn pointer_auth_mask() -> u64 {
    0
}
