//! The addresses in one sample's stack.

use linux_perf_event_reader::constants::{
    PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER,
};
use linux_perf_event_reader::{CpuMode, Regs, SampleRecord};
use rustc_hash::FxHashMap;
use unspool_binary::{Arch, ProcessAddress};
use unspool_runtimes::Process;
use unspool_target::{Memory, Registers};
use unspool_unwind::{AddressSpace, End, Reason};

/// The file does not say where arm64 keeps a pointer's signature, but these bits are in no address.
const POINTER_AUTH_MASK: u64 = 0x7f << 48;
const MAX_WALKERS: usize = 1024;

/// Addresses inside the instructions that were running, leaf first.
#[derive(Default)]
pub struct Addresses {
    pub kernel: Vec<u64>,
    pub user: Vec<ProcessAddress>,
    pub incomplete: Option<Reason>,
}

/// What has been learned of the runtimes in recent address spaces, by the revision of each.
#[derive(Default)]
pub struct Walkers(FxHashMap<u64, Process>);

impl Walkers {
    fn of(&mut self, space: &AddressSpace) -> &mut Process {
        if self.0.len() > MAX_WALKERS {
            self.0.clear();
        }
        self.0.entry(space.revision()).or_insert_with(|| Process::new(space.clone()))
    }
}

impl Addresses {
    pub fn of(sample: &SampleRecord<'_>, space: &AddressSpace, walkers: &mut Walkers) -> Self {
        let mut addresses = Self::from_kernel(sample);
        if let (Some(registers), Some((stack, size))) = (&sample.user_regs, &sample.user_stack) {
            let stack = stack.as_slice();
            addresses.walk(
                &self::registers(space.arch(), registers),
                stack.get(..*size as usize).unwrap_or(&stack),
                walkers.of(space),
            );
        } else if let Some(bad) =
            addresses.user.iter().skip(1).position(|&it| space.region(it).is_none())
        {
            // A register that held no frame pointer has led the kernel astray.
            addresses.user.truncate(1 + bad);
        }
        addresses
    }

    /// What the kernel has found: a chain of addresses, in which marks say whose come next.
    fn from_kernel(sample: &SampleRecord<'_>) -> Self {
        let (mut addresses, mut context) = (Self::default(), 0);
        let chain = sample.callchain.iter().flat_map(|it| (0..it.len()).map_while(|at| it.get(at)));
        for address in chain {
            let inside = |depth: usize| address.wrapping_sub((depth > 0).into());
            match context {
                _ if address >= PERF_CONTEXT_MAX => context = address,
                PERF_CONTEXT_KERNEL => addresses.kernel.push(inside(addresses.kernel.len())),
                PERF_CONTEXT_USER => {
                    addresses.user.push(ProcessAddress(inside(addresses.user.len())))
                }
                // A guest's frames, or a promise of the user's in a later record.
                _ => addresses.incomplete = Some(Reason::StackLost),
            }
        }
        if addresses.kernel.is_empty() && addresses.user.is_empty() {
            match sample.cpu_mode {
                CpuMode::Kernel => addresses.kernel.extend(sample.ip),
                CpuMode::User => addresses.user.extend(sample.ip.map(ProcessAddress)),
                _ => {}
            }
        }
        addresses
    }

    fn walk(&mut self, registers: &Registers, bytes: &[u8], process: &mut Process) {
        let space = &process.space;
        if space.region(registers.pc).is_none() {
            (self.user, self.incomplete) = (Vec::new(), Some(Reason::UnknownMapping));
            return;
        }
        let start = ProcessAddress(registers.get(space.arch().stack_pointer()).unwrap_or(0));
        let stack = process.walk_native(registers, &StackCopy { start, bytes });
        self.user = stack.frames.iter().map(|frame| frame.address().lookup()).collect();
        self.incomplete = match stack.end {
            End::Incomplete(Reason::UnreadableMemory) => Some(Reason::ShortCopy),
            end => end.reason(),
        };
    }
}

/// perf numbers registers as in `uapi/asm/perf_regs.h`, and the walker as DWARF does.
fn registers(arch: Arch, sampled: &Regs<'_>) -> Registers {
    const X86_64: [u64; 16] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23];
    let (pc, pointer_auth_mask) =
        if arch == Arch::X86_64 { (8, 0) } else { (32, POINTER_AUTH_MASK) };
    let pc = ProcessAddress(sampled.get(pc).unwrap_or(0));
    let mut registers = Registers { pc, pointer_auth_mask, ..Registers::default() };
    for number in 0..32 {
        let bit = match arch {
            Arch::X86_64 => X86_64.get(usize::from(number)).copied(),
            Arch::Arm64 => Some(number.into()),
        };
        if let Some(value) = bit.and_then(|bit| sampled.get(bit)) {
            registers.set(number, value);
        }
    }
    registers
}

struct StackCopy<'a> {
    start: ProcessAddress,
    bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        let rest = self.bytes.get(address.offset_from(self.start)? as usize..)?;
        buffer.copy_from_slice(rest.get(..buffer.len())?);
        Some(())
    }
}
