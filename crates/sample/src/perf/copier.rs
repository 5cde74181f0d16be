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
use crate::events::{Raw, RawSample, Source};
use crate::stack_copy::StackCopy;
use crate::{Backend, Error, EventId, Loss, Losses, Machine, Options};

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

pub struct StackCopier {
    event: EventId,
    period: Duration,
    sees_kernel: bool,
    /// Whether events count their own losses, as from Linux 6.0. A ring reports a loss only
    /// with its next record, which may never come.
    counts_losses: bool,
    rings: Vec<Ring>,
    timers: Timers,
    lost: u64,
    /// What the timers had counted when they were closed. See [`Timers::read`].
    last_counts: [u64; 2],
}

impl StackCopier {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let (event, period) = options.only_timer()?;
        event::check_rate(period)?;
        let refused =
            |error| Error::Unavailable(Backend::Perf, Machine::read().explain_perf(&error));
        let cpus = possible_cpus();
        // Each CPU gets an equal share of the memory that this user may lock.
        let lockable = rustix::process::getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
        let largest = if options.frugal { LARGEST_RING / 8 } else { LARGEST_RING };
        let bytes = 1 << (lockable / cpus.len() as u64).clamp(256 << 10, largest).ilog2();
        let rings = cpus.into_iter().map(|cpu| Ring::new(cpu, bytes, bytes as u32 / 8));
        let rings = rings.collect::<Result<_, _>>().map_err(refused)?;
        let mut copier = Self {
            event,
            period,
            sees_kernel: true,
            counts_losses: false,
            rings,
            timers: Timers::default(),
            lost: 0,
            last_counts: [0; 2],
        };
        let try_out = |copier: &Self| {
            event::open(copier.attributes(Start::WhenEnabled), Subject::Thread(0), None)
        };
        copier.sees_kernel = try_out(&copier).is_ok();
        try_out(&copier).map_err(refused)?;
        copier.counts_losses = true;
        copier.counts_losses = try_out(&copier).is_ok();
        Ok(copier)
    }

    fn attributes(&self, start: Start) -> perf_event_attr {
        let mut attributes = event::timer_attributes(self.period, start);
        let fields = abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_CALLCHAIN;
        attributes.sample_type =
            (fields | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER).into();
        attributes.sample_regs_user = register_bits().iter().map(|(bit, _)| 1 << bit).sum();
        attributes.read_format = if self.counts_losses { abi::PERF_FORMAT_LOST.into() } else { 0 };
        attributes.sample_stack_user = STACK_BYTES;
        attributes.set_exclude_idle(1);
        attributes.set_exclude_callchain_user(1);
        attributes.set_exclude_callchain_kernel((!self.sees_kernel).into());
        attributes.set_exclude_kernel((!self.sees_kernel).into());
        attributes
    }
}

impl Source for StackCopier {
    fn add_timer(&mut self, subject: Subject<'_>, start: Start) -> io::Result<()> {
        for ring in self.rings.iter().filter(|ring| ring.serves(subject)) {
            self.timers.add(subject, ring.add_event(self.attributes(start), subject)?);
        }
        Ok(())
    }

    fn start(&mut self, with_timers: bool) -> Result<(), Error> {
        if with_timers { self.timers.enable().map_err(Error::Perf) } else { Ok(()) }
    }

    fn stop(&mut self) {
        self.last_counts = std::mem::take(&mut self.timers).read();
    }

    fn cpu_time(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.timers.read()[0] + self.last_counts[0]))
    }

    fn wakers(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.iter().map(Ring::fd).collect()
    }

    fn drain(&mut self, records: &mut Vec<Raw>) -> bool {
        let period = self.period.as_nanos() as u64;
        for ring in &mut self.rings {
            ring.drain(|record| match record.kind {
                abi::PERF_RECORD_SAMPLE => match sample(record.body, self.event, period) {
                    // A task outside unspool's PID namespace has no ID.
                    Some(sample) if sample.pid.cast_signed() <= 0 => {}
                    Some(sample) => records.push(Raw::Sample(Box::new(sample))),
                    None => self.lost += 1,
                },
                abi::PERF_RECORD_LOST => {
                    self.lost += <[u64; 2]>::read_from_prefix(record.body)
                        .map_or(0, |([_, count], _)| count);
                }
                _ => {}
            });
        }
        false
    }

    fn losses(&self) -> Losses {
        let (mut losses, records) = (Losses::default(), self.lost.max(self.last_counts[1]));
        let weight = records * self.period.as_nanos() as u64;
        losses.by_event[self.event.index()] = Loss { records, weight };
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
fn sample(mut body: &[u8], event: EventId, period: u64) -> Option<RawSample> {
    let mut word = || Some(u64::from_le_bytes(body.split_off(..8)?.try_into().ok()?));
    let (ids, time, depth) = (word()?, word()?, word()?);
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
        weight: period,
        key: 0,
        is_asleep: false,
        cgroup: None,
        kernel,
        frames: Vec::new(),
        mappings_as_of: 0,
        cursor: Cursor::new(Arch::HOST, &registers),
        stack,
        reading: Default::default(),
    })
}
