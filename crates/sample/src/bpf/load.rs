//! Loading the BPF programs, and saying why a kernel refuses them.

use std::os::fd::{AsFd, AsRawFd};
use std::thread;
use std::time::{Duration, Instant};

use libbpf_rs::{
    AsRawLibbpf, MapCore, MapHandle, Object, ObjectBuilder, OpenObject, PrintLevel, Program,
};
use unspool_runtimes::Set;
use zerocopy::IntoBytes;

use super::{LiveBlocks, large_maps, ticks};
use crate::shared::{CONTEXT_PROBE, CONTEXT_SWITCH, CONTEXTS, Config};
use crate::{Backend, Error, Machine, Options, Trigger, host, perf};

/// How the names of the programs start that only some triggers need.
const OPTIONAL: [&str; 6] = ["on_timer", "waits_", "wakers_", "probes_", "alloc_", "counts_"];

/// The programs on an allocator's own functions. One walks stacks, so it takes long to load, and a
/// command that the shim reaches needs neither.
pub const ALLOCATOR_PROBES: [&str; 2] = ["alloc_entry", "alloc_return"];

#[repr(C, align(8))]
struct Aligned<Bytes: ?Sized>(Bytes);

macro_rules! object {
    ($name:literal) => {
        &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".bpf.o")))
    };
}

/// The programs with the runtimes that are always loaded.
static FIRST: &Aligned<[u8]> = object!("first");
static FIRST_WITH_CGROUPS: &Aligned<[u8]> = object!("first_with_cgroups");
/// Those with every runtime, and with cgroups.
static ALL: &Aligned<[u8]> = object!("all");

/// The name of the map that holds the programs' `config`.
pub const CONFIG: &str = "unspool.rodata";

/// The programs for `options`, whose walker has these `runtimes`. Its ring and its arena are tiny
/// stand-ins, until [`share`] replaces them.
pub fn open(options: &Options, runtimes: Set) -> Result<OpenObject, Error> {
    libbpf_rs::set_print(Some((PrintLevel::Warn, log)));
    let cpus = perf::possible_cpus();
    let (timer, waits) = (options.timer(), options.waits());
    let (has_waits, has_probes) = (waits.is_some(), options.has_probes());
    let period = timer.map_or(Duration::from_secs(1), |timer| timer.1);
    let min_wait = waits.map_or(Duration::ZERO, |waits| waits.1);
    let is_measured = |event| matches!(event, &Trigger::Timer { is_measured: true, .. });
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
        ring_bytes: large_maps::ring_bytes(options).into(),
        min_wait: min_wait.as_nanos() as u64,
        times_running: options.events.iter().any(is_measured).into(),
        names_cgroups: options.labels.into(),
        contexts: contexts.into(),
        runtimes: runtimes.0,
        is_wider: (runtimes != options.runtimes).into(),
        symbol_format: *b"%ps\0\0\0\0\0",
    };

    let programs = match Set::ALWAYS_LOADED.with(runtimes) {
        Set::ALWAYS_LOADED if options.labels => FIRST_WITH_CGROUPS,
        Set::ALWAYS_LOADED => FIRST,
        _ => ALL,
    };
    let mut object = ObjectBuilder::default().name("unspool")?.open_memory(&programs.0)?;
    keep_only(&mut object, |name| {
        let is_optional = OPTIONAL.iter().any(|start| name.starts_with(start));
        !is_optional || options.events.iter().any(|event| name.starts_with(event.programs()))
    });
    for mut map in object.maps_mut() {
        match map.name().to_str() {
            Some(CONFIG) => map.set_initial_value(config.as_bytes())?,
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
    thread::scope(|scope| {
        let large_maps = host::meanwhile(scope, || large_maps::create(options));
        let mut object = open(options, options.runtimes)?;
        keep_only(&mut object, |name| !ALLOCATOR_PROBES.contains(&name));
        prepare(&mut object)?;
        share(&mut object, &large_maps()?)?;
        let began = Instant::now();
        load(object).inspect(|_| tracing::debug!("µs to verify: {}", began.elapsed().as_micros()))
    })
}

/// Does all of loading that comes before the verifier. A map can still be replaced afterwards,
/// since the programs name it by its descriptor's number, and libbpf keeps that.
#[expect(unsafe_code, reason = "libbpf-rs has no such call")]
fn prepare(object: &mut OpenObject) -> Result<(), libbpf_rs::Error> {
    // SAFETY: the object is open, and nothing else has a reference to it.
    match unsafe { libbpf_rs::libbpf_sys::bpf_object__prepare(object.as_libbpf_object().as_ptr()) }
    {
        0 => Ok(()),
        error => Err(libbpf_rs::Error::from_raw_os_error(-error)),
    }
}

/// Has the programs use `maps` in place of their own with the same names.
pub fn share(object: &mut OpenObject, maps: &[MapHandle]) -> Result<(), Error> {
    for mut own in object.maps_mut() {
        if let Some(map) = maps.iter().find(|map| map.name() == own.name()) {
            own.reuse_fd(map.as_fd())?;
        }
    }
    Ok(())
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
