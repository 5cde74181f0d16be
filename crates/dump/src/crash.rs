//! What ended a process: the signal, the fault behind it, and the C library's last words.

use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use unspool_binary::{Arch, ProcessAddress};
use unspool_runtimes::Exception;
use unspool_target::{Backing, Memory, Registers, Signal, Target, TargetFile};
use unspool_unwind::{AddressSpace, Stack};

use crate::names::is_signal_frame;

const MAX_MESSAGE: usize = 16 << 10;

/// What ended a process.
#[derive(Clone, Debug)]
pub struct Crash {
    /// The signal that dumped the core.
    pub signal: Signal,
    /// The fault that a handler was dealing with when that signal came.
    pub original: Option<Fault>,
    /// What glibc printed before it aborted, such as a failed assertion.
    pub abort_message: Option<String>,
    /// The exception or the panic that the thread was dealing with.
    pub exception: Option<Exception>,
}

/// A fault, as the kernel described it to a signal handler.
#[derive(Clone, Debug)]
pub struct Fault {
    /// Its signal.
    pub signal: Signal,
    /// The thread's registers at the instruction that caused it.
    pub registers: Registers,
}

impl Crash {
    /// `stack` is that of the target's first thread.
    pub(crate) fn of(target: &Target, space: &AddressSpace, stack: Option<&Stack>) -> Option<Self> {
        let signal = target.signal?;
        // The outermost fault is the first. A signal's frame is at the trampoline's stack pointer.
        let original = stack.and_then(|stack| {
            let frames = stack.frames.iter().rev();
            let trampolines = frames.filter(|frame| is_signal_frame(space, frame.address()));
            trampolines.filter_map(|frame| frame.sp()).find_map(|frame| match target.arch {
                Arch::X86_64 => x86_fault(target, frame),
                Arch::Arm64 => arm64_fault(target, frame),
            })
        });
        Some(Self { signal, original, abort_message: abort_message(target), exception: None })
    }
}

/// `__abort_msg` points to a 32-bit size and then the text.
fn abort_message(target: &Target) -> Option<String> {
    let is_libc = |file: &&TargetFile| {
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("libc.so") || name.starts_with("libc-")
    };
    let file = target.programs().find(is_libc).or(target.executable())?;
    let record =
        target.read_u64(target.symbol_address(file, "__abort_msg")?).filter(|&at| at != 0)?;
    let text = target.read_c_string(ProcessAddress(record).plus(4), MAX_MESSAGE)?;
    Some(String::from_utf8_lossy(text.trim_ascii_end()).into_owned())
        .filter(|text| !text.is_empty())
}

/// `rt_sigframe` has a `ucontext`, whose `sigcontext` is at 40, and then a `siginfo_t` at 304.
fn x86_fault(target: &Target, frame: ProcessAddress) -> Option<Fault> {
    /// Where `sigcontext` keeps each register, in DWARF's order.
    const GENERAL: [u64; 16] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];
    /// The processor sets this flag when it reports a fault.
    const RESUME_FLAG: u64 = 1 << 16;
    const PAGE_PRESENT: u64 = 1;
    let word = |index: u64| target.read_u64(frame.plus(40 + 8 * index));
    let mut registers = Registers { pc: ProcessAddress(word(16)?), ..Registers::default() };
    for (number, index) in (0..).zip(GENERAL) {
        registers.set(number, word(index)?);
    }
    // The trap number stays from one signal to the next, so alone it proves nothing.
    let (flags, error, trap, page) = (word(17)?, word(19)?, word(20)?, ProcessAddress(word(22)?));
    if flags & RESUME_FLAG == 0 {
        return None;
    }
    let is_past_end_of_file = target.mapping_at(page).is_some_and(|mapping| {
        let is_permitted = mapping.readable && (mapping.writable || error & 2 == 0);
        let is_file = matches!(mapping.backing, Backing::File { .. });
        is_file && is_permitted && error & PAGE_PRESENT == 0 && page != registers.pc
    });
    let (number, address) = match trap {
        0 | 16 | 19 => (SIGFPE, Some(registers.pc)),
        6 => (SIGILL, Some(registers.pc)),
        13 => (SIGSEGV, None),
        12 | 17 => (SIGBUS, None),
        14 if is_past_end_of_file => (SIGBUS, Some(page)),
        14 => (SIGSEGV, Some(page)),
        _ => return None,
    };
    let told = siginfo(target, frame.plus(304)).filter(|told| told.address == address);
    Some(Fault {
        signal: told.unwrap_or(Signal { number, address, ..Signal::default() }),
        registers,
    })
}

/// `rt_sigframe` has a `siginfo_t` and then a `ucontext`, which puts its `sigcontext` at 304.
fn arm64_fault(target: &Target, frame: ProcessAddress) -> Option<Fault> {
    const WITHOUT_TAG: u64 = u64::MAX >> 8;
    let word = |index: u64| target.read_u64(frame.plus(304 + 8 * index));
    let mut registers = Registers { pc: ProcessAddress(word(33)?), ..Registers::default() };
    for number in 0..32 {
        registers.set(number, word(1 + u64::from(number))?);
    }
    let page = ProcessAddress(word(0)? & WITHOUT_TAG);
    let is_consistent = |told: &Signal| {
        let address = told.address.map(|address| ProcessAddress(address.0 & WITHOUT_TAG));
        address == Some(if matches!(told.number, SIGSEGV | SIGBUS) { page } else { registers.pc })
    };
    // Without a `siginfo_t`, the one sign of a fault is that the handler raised a fault's signal.
    let raised_again = || match target.signal.filter(|last| !last.is_fault())?.number {
        number @ (SIGSEGV | SIGBUS) => {
            Some(Signal { number, address: Some(page), ..Signal::default() })
        }
        number @ (SIGILL | SIGFPE) => Some(Signal { number, ..Signal::default() }),
        _ => None,
    };
    let signal = siginfo(target, frame).filter(is_consistent).or_else(raised_again)?;
    Some(Fault { signal, registers })
}

/// The kernel fills this in only for an `SA_SIGINFO` handler, so callers check it for sense.
fn siginfo(memory: &dyn Memory, address: ProcessAddress) -> Option<Signal> {
    let mut bytes = [0; 24];
    memory.read(address, &mut bytes)?;
    Signal::from_siginfo(&bytes).filter(|signal| signal.is_fault() && signal.cause().is_some())
}
