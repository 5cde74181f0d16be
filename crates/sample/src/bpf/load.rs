//! Loading the BPF programs, and saying why a kernel refuses them.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use libbpf_rs::{Object, ObjectBuilder, OpenObject, PrintLevel, Program};
use unspool_runtimes::Set;
use zerocopy::IntoBytes;

use super::{LiveBlocks, ticks};
use crate::shared::{ARENA_PAGE_BYTES, CONTEXT_PROBE, CONTEXT_SWITCH, CONTEXTS, Config};
use crate::{Backend, Error, Machine, Options, Trigger, host, perf};

/// How the names of the programs start that only some triggers need.
const OPTIONAL: [&str; 6] = ["on_timer", "waits_", "wakers_", "probes_", "alloc_", "counts_"];

/// The programs on an allocator's own functions. One walks stacks, so it takes long to load, and a
/// command that the shim reaches needs neither.
pub const ALLOCATOR_PROBES: [&str; 2] = ["alloc_entry", "alloc_return"];

/// Up to this many bytes apart, the samples of allocations can come as fast as any counted event.
const SHORT_INTERVAL: u32 = 256 << 10;

#[repr(C, align(8))]
struct Aligned<Bytes: ?Sized>(Bytes);

/// The programs with the runtimes that are always loaded.
static FIRST: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/first.bpf.o")));
/// The same with every runtime.
static ALL: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/all.bpf.o")));

/// The name of the map that holds the programs' `config`.
pub const CONFIG: &str = "unspool.rodata";

/// The programs for `options`, whose walker has these `runtimes`, ready to be loaded.
pub fn open(options: &Options, runtimes: Set) -> Result<OpenObject, Error> {
    libbpf_rs::set_print(Some((PrintLevel::Warn, log)));
    let cpus = perf::possible_cpus();
    let (timer, waits) = (options.timer(), options.waits());
    let (has_waits, has_probes) = (waits.is_some(), options.has_probes());
    let period = timer.map_or(Duration::from_secs(1), |timer| timer.1);
    let min_wait = waits.map_or(Duration::ZERO, |waits| waits.1);
    let is_measured = |event| matches!(event, &Trigger::Timer { is_measured: true, .. });
    // A burst of events before the tables are ready brings a copy of the stack for each.
    let has_bursts = options.events.iter().any(|event| {
        matches!(
            event,
            Trigger::Count { .. } | Trigger::Allocations { interval: ..=SHORT_INTERVAL }
        )
    });
    let megabytes = match (options.frugal, has_waits || has_probes) {
        (false, _) if has_bursts => 64..=64,
        (false, _) => 32..=64,
        (true, true) => 8..=32,
        (true, false) => 4..=16,
    };
    let ring_bytes =
        (cpus.len() as u32).next_power_of_two().clamp(*megabytes.start(), *megabytes.end()) << 20;
    // Each kind of recording needs the contexts that come before the next kind's.
    let contexts = match (has_probes, has_waits) {
        (true, _) => CONTEXTS,
        (_, true) => CONTEXT_PROBE,
        _ => CONTEXT_SWITCH,
    };
    let config = Config {
        pid_namespace: host::inner_pid_namespace().unwrap_or(0).into(),
        own_pid: std::process::id().into(),
        follows_children: options.children.into(),
        timer_event: timer.map_or(0, |timer| timer.0.0),
        wait_event: waits.map_or(0, |waits| waits.0.0),
        waker_event: options.event_of(|it| *it == Trigger::Wakers).map_or(0, |(id, _)| id.0.into()),
        period: period.as_nanos() as u64,
        tick: ticks::interval(period).as_nanos() as u64,
        pointer_auth_mask: unspool_target::own_pointer_auth_mask(),
        ring_bytes: ring_bytes.into(),
        min_wait: min_wait.as_nanos() as u64,
        times_running: options.events.iter().any(is_measured).into(),
        names_cgroups: options.labels.into(),
        contexts: contexts.into(),
        runtimes: runtimes.0,
        is_wider: (runtimes != options.runtimes).into(),
        symbol_format: *b"%ps\0\0\0\0\0",
    };

    let programs =
        if Set::ALWAYS_LOADED.with(runtimes) == Set::ALWAYS_LOADED { FIRST } else { ALL };
    let mut object = ObjectBuilder::default().name("unspool")?.open_memory(&programs.0)?;
    keep_only(&mut object, |name| {
        let is_optional = OPTIONAL.iter().any(|start| name.starts_with(start));
        !is_optional || options.events.iter().any(|event| name.starts_with(event.programs()))
    });
    for mut map in object.maps_mut() {
        match map.name().to_str() {
            Some(CONFIG) => map.set_initial_value(config.as_bytes())?,
            Some("ring") => map.set_max_entries(ring_bytes)?,
            Some("arena") => map.set_max_entries(options.table_bytes as u32 / ARENA_PAGE_BYTES)?,
            Some("walkers") => map.set_max_entries((cpus.last().unwrap_or(&0) + 1) * contexts)?,
            Some("alloc_blocks") => {
                map.set_max_entries(options.allocation_interval().map_or(1, LiveBlocks::capacity))?
            }
            Some(name) if name.starts_with("__bpf_usdt") => map.set_autocreate(has_probes)?,
            Some(name) if name.starts_with("waits_") && min_wait.is_zero() => {
                map.set_max_entries(1)?
            }
            _ => {}
        }
    }
    Ok(object)
}

/// Loads the programs that a recording with `options` starts with.
pub fn first(options: &Options) -> Result<Object, Error> {
    let mut object = open(options, options.runtimes)?;
    keep_only(&mut object, |name| !ALLOCATOR_PROBES.contains(&name));
    load(object)
}

/// Leaves out the programs that are not wanted.
pub fn keep_only(object: &mut OpenObject, is_wanted: impl Fn(&str) -> bool) {
    for mut program in object.progs_mut() {
        program.set_autoload(program.autoload() && is_wanted(&program.name().to_string_lossy()));
    }
}

pub fn load(object: OpenObject) -> Result<Object, Error> {
    let object = object.load()?;
    for (name, count) in counts(&object) {
        tracing::debug!("instructions verified: {name} {count}");
    }
    Ok(object)
}

/// Loads the programs for `options` with these `runtimes`, and attaches none. Returns how many
/// instructions the verifier went through for each, which is zero for one that was not needed.
pub fn verify(options: &Options, runtimes: Set) -> Result<Vec<(String, u32)>, Error> {
    Ok(counts(&load(open(options, runtimes)?)?))
}

fn counts(object: &Object) -> Vec<(String, u32)> {
    object.progs().map(|it| (it.name().display().to_string(), verified(&it).unwrap_or(0))).collect()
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
