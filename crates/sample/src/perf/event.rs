//! `perf_event_open` and its ioctls.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use zerocopy::IntoBytes;

use crate::Error;

/// When an event starts to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Now,
    /// In each process that inherits it, when that calls `exec`.
    AtExec,
    WhenEnabled,
}

/// What an event watches.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// A thread, and whatever it starts. Thread zero is the calling one.
    Thread(u32),
    /// Whatever runs on a CPU, or only what lies under the cgroup with this open folder.
    Cpu(u32, Option<BorrowedFd<'a>>),
}

impl Subject<'_> {
    pub fn cpu(self) -> Option<u32> {
        if let Self::Cpu(cpu, _) = self { Some(cpu) } else { None }
    }
}

/// Open events. A CPU's die when it goes offline, so new ones take their place.
#[derive(Default)]
pub struct Timers(Vec<(Option<u32>, OwnedFd)>);

impl Timers {
    pub fn add(&mut self, subject: Subject<'_>, event: OwnedFd) {
        if subject.cpu().is_some() {
            self.0.retain(|(cpu, _)| *cpu != subject.cpu());
        }
        self.0.push((subject.cpu(), event));
    }

    /// Starts them, and those that were inherited from them.
    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: this ioctl takes a number and touches no memory.
        let enable = |event: &OwnedFd| checked(unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) });
        self.0.iter().try_for_each(|(_, event)| enable(event).map(drop))
    }

    /// The sums of the timers' counts, with those of the timers that were inherited from them:
    /// nanoseconds, and then lost samples if the events count those.
    pub fn read(&self) -> [u64; 2] {
        self.0.iter().fold([0; 2], |[time, lost], (_, event)| {
            let mut counts = [0u64; 2];
            let _ = rustix::io::read(event, counts.as_mut_bytes());
            [time + counts[0], lost + counts[1]]
        })
    }
}

/// A software event that threads and processes inherit, with times from `CLOCK_MONOTONIC`.
pub fn attributes(config: u32, start: Start) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: abi::PERF_TYPE_SOFTWARE,
        config: config.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.set_use_clockid(1);
    attributes.set_inherit(1);
    attributes.set_disabled((start != Start::Now).into());
    attributes.set_enable_on_exec((start == Start::AtExec).into());
    attributes
}

/// Opens an event. A thread's counts on one `cpu`, or on any.
pub fn open(
    mut attributes: perf_event_attr,
    subject: Subject<'_>,
    cpu: Option<u32>,
) -> io::Result<OwnedFd> {
    let (target, flags) = match subject {
        Subject::Thread(tid) => (tid as i32, 0),
        Subject::Cpu(_, None) => (-1, 0),
        Subject::Cpu(_, Some(cgroup)) => (cgroup.as_raw_fd(), abi::PERF_FLAG_PID_CGROUP),
    };
    if subject.cpu().is_some() {
        attributes.set_inherit(0);
    }
    let cpu = subject.cpu().or(cpu).map_or(-1, |cpu| cpu as i32);
    let flags = (flags | abi::PERF_FLAG_FD_CLOEXEC).into();
    // SAFETY: the attributes are initialized and give their own size.
    let fd = checked(unsafe { perf_event_open(&mut attributes, target, cpu, -1, flags) })?;
    // SAFETY: the call has just returned this descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// A timer that fires after each `period` of its subject's time.
pub fn timer_attributes(period: Duration, start: Start) -> perf_event_attr {
    let mut attributes = attributes(abi::PERF_COUNT_SW_CPU_CLOCK, start);
    attributes.sample_period = period.as_nanos() as u64;
    attributes
}

/// An event for the tracepoint with this number, which takes no samples of its own.
pub fn tracepoint_attributes(id: u64, start: Start) -> perf_event_attr {
    perf_event_attr { type_: abi::PERF_TYPE_TRACEPOINT, config: id, ..attributes(0, start) }
}

/// Runs a BPF program each time that `event` fires.
pub fn attach_program(event: &OwnedFd, program: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: this ioctl takes a number and touches no memory.
    checked(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
}

/// Sends the records of `event` to the ring of `owner`.
pub fn redirect(event: &OwnedFd, owner: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: this ioctl takes a number and touches no memory.
    checked(unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd()) }).map(drop)
}

/// Above its limit, the kernel would drop samples without counting them.
pub fn check_rate(period: Duration) -> Result<(), Error> {
    match setting("perf_event_max_sample_rate") {
        Some(limit @ 1..) if period < Duration::from_secs(1) / limit => Err(Error::TooFast(limit)),
        _ => Ok(()),
    }
}

/// The most frames that a kernel stack can have.
pub fn kernel_depth() -> usize {
    /// It is also the kernel's default.
    const MOST: u32 = crate::shared::MAX_KERNEL_FRAMES;
    setting("perf_event_max_stack").unwrap_or(MOST).clamp(1, MOST) as usize
}

fn setting(name: &str) -> Option<u32> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
