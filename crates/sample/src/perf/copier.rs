//! The perf back end: the kernel copies registers and the top of the stack, and user space walks.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use rustix::process::Resource;
use unspool_binary::{Arch, ProcessAddress};
use unspool_target::{Registers, own_pointer_auth_mask};
use unspool_unwind::Cursor;
use zerocopy::FromBytes;

use super::event::{self, Start, Subject, Timers};
use super::possible_cpus;
use super::ring::Ring;
use crate::counted::{Counter, Origin};
use crate::events::{Raw, RawSample, Source};
use crate::stack_copy::StackCopy;
use crate::{Backend, Error, EventId, Loss, Losses, Machine, Options, Trigger};

/// A record's size has 16 bits. The kernel takes off what the other fields need.
const STACK_BYTES: u32 = 65528;
const LARGEST_RING: u64 = 8 << 20;
/// Stands for the instruction pointer among DWARF numbers.
const PC: u8 = u8::MAX;

/// The bit of each register in `uapi/asm/perf_regs.h`, in order, and its DWARF number.
fn register_bits() -> Vec<(u8, u8)> {
    match Arch::HOST {
        Arch::X86_64 => (0..).zip([0, 3, 2, 1, 4, 5, 6, 7, PC]).chain((16..).zip(8..16)).collect(),
        Arch::Arm64 => (0..32).zip(0..).chain([(32, PC)]).collect(),
    }
}

/// One event, with rings of its own.
struct Tap {
    event: EventId,
    /// What it counts and how often it samples, or nothing for the timer.
    count: Option<(Counter, Option<u32>)>,
    rings: Vec<Ring>,
    timers: Timers,
    lost: u64,
    /// The sum of the weights that it has delivered.
    delivered: u64,
    /// What the timers had counted when they were closed. See [`Timers::read`].
    last_counts: [u64; 2],
}

pub struct StackCopier {
    /// The timer's, if there is one.
    period: Duration,
    sees_kernel: bool,
    /// Whether events count their own losses, as from Linux 6.0. A ring reports a loss only
    /// with its next record, which may never come.
    counts_losses: bool,
    taps: Vec<Tap>,
}

impl StackCopier {
    pub fn new(options: &Options) -> Result<Self, Error> {
        if let Some(work) = options.needs_bpf() {
            return Err(Error::NeedsBpf(work));
        }
        let period = options.timer().map_or(Duration::from_secs(1), |timer| timer.1);
        event::check_rate(period)?;
        let refused =
            |error| Error::Unavailable(Backend::Perf, Machine::read().explain_perf(&error));
        let mut copier = Self { period, sees_kernel: true, counts_losses: false, taps: Vec::new() };
        let try_out = |copier: &Self, count| {
            event::open(copier.attributes(count, Start::WhenEnabled), Subject::Thread(0), None)
        };
        copier.sees_kernel = try_out(&copier, None).is_ok();
        try_out(&copier, None).map_err(refused)?;
        copier.counts_losses = true;
        copier.counts_losses = try_out(&copier, None).is_ok();

        let cpus = possible_cpus();
        // Each ring gets an equal share of the memory that this user may lock.
        let lockable = rustix::process::getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
        let largest = if options.frugal { LARGEST_RING / 8 } else { LARGEST_RING };
        let share = lockable / (cpus.len() * options.events.len()).max(1) as u64;
        let bytes = 1 << share.clamp(256 << 10, largest).ilog2();
        for (event, trigger) in options.numbered() {
            let mut count = None;
            if let Trigger::Count { what, period } = trigger {
                let counter = match what.origin {
                    Origin::Counter(counter) => counter,
                    Origin::Tracepoint(id) => Counter::of_tracepoint(id),
                    Origin::Code(..) => unreachable!("it needs BPF"),
                };
                count = Some((counter, *period));
                if counter.is_only_in_kernel() && !copier.sees_kernel {
                    return Err(what.explain(&io::Error::from_raw_os_error(libc::EACCES)));
                }
                try_out(&copier, count).map_err(|error| what.explain(&error))?;
            }
            let rings = cpus.iter().map(|&cpu| Ring::new(cpu, bytes, bytes as u32 / 8));
            let (rings, timers) =
                (rings.collect::<Result<_, _>>().map_err(refused)?, Timers::default());
            copier.taps.push(Tap {
                event,
                count,
                rings,
                timers,
                lost: 0,
                delivered: 0,
                last_counts: [0; 2],
            });
        }
        Ok(copier)
    }

    fn attributes(&self, count: Option<(Counter, Option<u32>)>, start: Start) -> perf_event_attr {
        let mut attributes = match count {
            Some((counter, period)) => counter.attributes(period, start),
            None => event::timer_attributes(self.period, start),
        };
        let fields = abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_CALLCHAIN;
        attributes.sample_type =
            (fields | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER).into();
        // Asked for its period, a software event with a fixed one would sample every time.
        if attributes.freq() == 1 {
            attributes.sample_type |= u64::from(abi::PERF_SAMPLE_PERIOD);
        }
        attributes.sample_regs_user = register_bits().iter().map(|(bit, _)| 1 << bit).sum();
        attributes.read_format = if self.counts_losses { abi::PERF_FORMAT_LOST.into() } else { 0 };
        attributes.sample_stack_user = STACK_BYTES;
        attributes.set_exclude_idle(count.is_none().into());
        attributes.set_exclude_callchain_user(1);
        attributes.set_exclude_callchain_kernel((!self.sees_kernel).into());
        attributes.set_exclude_kernel((!self.sees_kernel).into());
        attributes
    }

    /// The weight of each of a tap's samples, unless they give their own.
    fn weight(&self, tap: &Tap) -> Option<u64> {
        let attributes = self.attributes(tap.count, Start::Now);
        (attributes.freq() == 0).then(|| attributes.sample_period)
    }
}

impl Source for StackCopier {
    fn add_timer(&mut self, subject: Subject<'_>, start: Start) -> io::Result<()> {
        for index in 0..self.taps.len() {
            let attributes = self.attributes(self.taps[index].count, start);
            let Tap { rings, timers, .. } = &mut self.taps[index];
            for ring in rings.iter().filter(|ring| ring.serves(subject)) {
                timers.add(subject, ring.add_event(attributes, subject)?);
            }
        }
        Ok(())
    }

    fn start(&mut self, with_timers: bool) -> Result<(), Error> {
        let mut taps = self.taps.iter().filter(|_| with_timers);
        taps.try_for_each(|tap| tap.timers.enable()).map_err(Error::Perf)
    }

    fn stop(&mut self) {
        self.taps
            .iter_mut()
            .for_each(|tap| tap.last_counts = std::mem::take(&mut tap.timers).read());
    }

    fn cpu_time(&self) -> Option<Duration> {
        let timer = self.taps.iter().find(|tap| tap.count.is_none())?;
        Some(Duration::from_nanos(timer.timers.read()[0] + timer.last_counts[0]))
    }

    fn wakers(&self) -> Vec<BorrowedFd<'_>> {
        self.taps.iter().flat_map(|tap| &tap.rings).map(Ring::fd).collect()
    }

    fn drain(&mut self, records: &mut Vec<Raw>) -> bool {
        for index in 0..self.taps.len() {
            let weight = self.weight(&self.taps[index]);
            let Tap { event, rings, lost, delivered, .. } = &mut self.taps[index];
            for ring in rings {
                ring.drain(|record| match record.kind {
                    abi::PERF_RECORD_SAMPLE => match sample(record.body, *event, weight) {
                        // A task outside unspool's PID namespace has no ID.
                        Some(sample) if sample.pid.cast_signed() <= 0 => {}
                        Some(sample) => {
                            *delivered += sample.weight;
                            records.push(Raw::Sample(Box::new(sample)));
                        }
                        None => *lost += 1,
                    },
                    abi::PERF_RECORD_LOST => {
                        *lost += <[u64; 2]>::read_from_prefix(record.body)
                            .map_or(0, |([_, count], _)| count);
                    }
                    _ => {}
                });
            }
        }
        false
    }

    fn losses(&self) -> Losses {
        let mut losses = Losses::default();
        for tap in &self.taps {
            let records = tap.lost.max(tap.last_counts[1]);
            // Where periods vary, the lost ones are the rest of the kernel's count.
            let rest =
                if records > 0 { tap.last_counts[0].saturating_sub(tap.delivered) } else { 0 };
            let weight = self.weight(tap).map_or(rest, |weight| records * weight);
            losses.by_event[tap.event.index()] = Loss { records, weight };
            if matches!(tap.count, Some((counter, None)) if counter.is_one_by_one()) {
                let counted = tap.timers.read()[0] + tap.last_counts[0];
                losses.tallies[tap.event.index()] = [counted, tap.delivered];
            }
        }
        losses
    }

    fn limits(&self) -> Option<&'static str> {
        Some(match self.sees_kernel {
            true => "stacks end after 64 KiB, and scripts have no frames",
            false => {
                "stacks end after 64 KiB, scripts have no frames, and time in the kernel has no stacks"
            }
        })
    }
}

/// The fields come in the order of their `PERF_SAMPLE_` bits.
fn sample(mut body: &[u8], event: EventId, weight: Option<u64>) -> Option<RawSample> {
    let mut word = || Some(u64::from_le_bytes(body.split_off(..8)?.try_into().ok()?));
    let (ids, time) = (word()?, word()?);
    let (weight, depth) = (weight.or_else(&mut word)?, word()?);
    let mut kernel: Vec<_> = (0..depth).map(|_| word()).collect::<Option<_>>()?;
    kernel.retain(|&address| address < abi::PERF_CONTEXT_MAX);

    let mut registers =
        Registers { pointer_auth_mask: own_pointer_auth_mask(), ..Registers::default() };
    let has_registers = word()? != u64::from(abi::PERF_SAMPLE_REGS_ABI_NONE);
    for (_, number) in register_bits().into_iter().filter(|_| has_registers) {
        match number {
            PC => registers.pc = ProcessAddress(word()?),
            _ => registers.set(number, word()?),
        }
    }
    let size = word()? as usize;
    let mut stack = StackCopy::default();
    if let Some((bytes, rest)) = body.split_at_checked(size).filter(|_| size > 0) {
        let copied = u64::read_from_prefix(rest).ok()?.0 as usize;
        stack.add(ProcessAddress(registers.get(Arch::HOST.stack_pointer())?), bytes.get(..copied)?);
    }
    Some(RawSample {
        time,
        pid: ids as u32,
        tid: (ids >> 32) as u32,
        event,
        weight,
        key: 0,
        is_asleep: false,
        cgroup: None,
        labels: Vec::new(),
        kernel,
        frames: Vec::new(),
        mappings_as_of: 0,
        cursor: Cursor::new(Arch::HOST, &registers),
        stack,
        reading: Default::default(),
    })
}
