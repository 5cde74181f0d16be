//! Loading the BPF programs, and saying why a kernel refuses them.

use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::{Object, ObjectBuilder, PrintLevel, Program};
use unspool_binary::Arch;
use unspool_unwind::ArchData;
use zerocopy::IntoBytes;

use super::layout::{ARENA_PAGE_BYTES, Config, PROBE_CONTEXTS, TIMER_CONTEXTS, WAIT_CONTEXTS};
use super::ticks;
use crate::{Backend, Error, Machine, Mode, Options, host, perf};

#[repr(C, align(8))]
struct Aligned<Bytes: ?Sized>(Bytes);

static PROGRAMS: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/sampler.bpf.o")));

pub fn load(options: &Options) -> Result<Object, Error> {
    libbpf_rs::set_print(Some((PrintLevel::Warn, log)));
    let cpus = perf::possible_cpus();
    let has_waits = options.mode != Mode::Cpu;
    let megabytes = match (options.frugal, has_waits) {
        (false, _) => 32..=64,
        (true, true) => 8..=32,
        (true, false) => 4..=16,
    };
    let ring_bytes =
        (cpus.len() as u32).next_power_of_two().clamp(*megabytes.start(), *megabytes.end()) << 20;
    let contexts = match (options.probes, has_waits) {
        (true, _) => PROBE_CONTEXTS,
        (_, true) => WAIT_CONTEXTS,
        _ => TIMER_CONTEXTS,
    };
    let config = Config {
        arch: ArchData::of(Arch::HOST),
        pid_namespace: host::inner_pid_namespace().unwrap_or(0),
        own_pid: std::process::id().into(),
        follows_children: options.children.into(),
        period: options.period.as_nanos() as u64,
        tick: ticks::interval(options.period).as_nanos() as u64,
        pointer_auth_mask: unspool_target::own_pointer_auth_mask(),
        ring_bytes: ring_bytes.into(),
        min_wait: options.min_wait.as_nanos() as u64,
        times_running: (options.mode == Mode::Wall).into(),
        names_cgroups: options.labels.into(),
        contexts: contexts.into(),
        symbol_format: *b"%ps\0\0\0\0\0",
    };

    let mut object = ObjectBuilder::default().name("unspool")?.open_memory(&PROGRAMS.0)?;
    for mut program in object.progs_mut() {
        program.set_autoload(match program.name().as_encoded_bytes() {
            name if name.starts_with(b"waits_") => has_waits,
            name if name.starts_with(b"probes_") => options.probes,
            // It would slow every system call on the machine, all day. Without it, a sample in
            // code that has just replaced other code is caught in user space, and is incomplete.
            b"on_system_call" => !options.frugal,
            _ => true,
        });
    }
    for mut map in object.maps_mut() {
        match map.name().to_str() {
            Some("unspool.rodata") => map.set_initial_value(config.as_bytes())?,
            Some("ring") => map.set_max_entries(ring_bytes)?,
            Some("arena") => {
                map.set_max_entries((options.table_bytes / ARENA_PAGE_BYTES) as u32)?
            }
            Some("walkers") => map.set_max_entries((cpus.last().unwrap_or(&0) + 1) * contexts)?,
            Some(name) if name.starts_with("__bpf_usdt") => map.set_autocreate(options.probes)?,
            _ => {}
        }
    }
    let object = object.load()?;
    for program in object.progs() {
        let name = program.name().display();
        tracing::debug!("instructions verified: {name} {}", verified(&program).unwrap_or(0));
    }
    Ok(object)
}

/// How many instructions the verifier went through, if the program is loaded.
fn verified(program: &Program<'_>) -> Option<u32> {
    let descriptor = program.autoload().then(|| program.as_fd().as_raw_fd())?;
    let facts = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
    facts.lines().find_map(|line| line.strip_prefix("verified_insns:")?.trim().parse().ok())
}

fn log(_level: PrintLevel, message: String) {
    message.lines().for_each(|line| tracing::debug!("{line}"));
}

impl From<libbpf_rs::Error> for Error {
    fn from(error: libbpf_rs::Error) -> Self {
        Self::Unavailable(Backend::Bpf, Machine::read().explain_bpf(&format!("{error:#}")))
    }
}
