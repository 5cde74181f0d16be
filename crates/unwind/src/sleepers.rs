//! Working out the registers that a sleeping thread's stack needs, from its PC, its SP and its code.

use rustc_hash::FxHashMap;
use unspool_binary::{Arch, Elf, ElfAddress, ProcessAddress};
use unspool_target::Registers;

use crate::cfi::FrameSection;
use crate::infer::{self, Flow};
use crate::{AddressSpace, End, Frame, Module, ModuleId, Reason, Rule, Stack};

/// Remembers what has been read from the code, since many threads sleep in the same place.
#[derive(Default)]
pub struct Sleepers {
    /// How far the frame pointer lies above SP at each address.
    heights: FxHashMap<(ModuleId, ElfAddress), Option<u64>>,
    /// Where the function at each address can return to.
    returns: FxHashMap<(ModuleId, ElfAddress), Vec<ElfAddress>>,
}

impl Sleepers {
    /// `registers` with the frame pointer or the link register added, if that is all it takes for
    /// `walk` to reach the thread's root, and the code leaves no doubt about their values.
    pub fn complete(
        &mut self,
        space: &AddressSpace,
        registers: &Registers,
        walk: &mut dyn FnMut(&Registers) -> Stack,
    ) -> Option<Registers> {
        let (arch, stack) = (space.arch(), walk(registers));
        let lacks_link = arch == Arch::Arm64
            && registers.get(arch.return_address()).is_none()
            && stack.frames.len() == 1;
        let direct = self.with_frame_pointer(space, registers, walk).map(|(found, _)| found);
        if direct.is_some() || !lacks_link {
            return direct;
        }
        let returns = self.returns(space, registers.pc)?;
        let mut fitting = returns.into_iter().filter_map(|address| {
            let mut guess = registers.clone();
            guess.set(arch.return_address(), address.0);
            let (found, stack) = self.with_frame_pointer(space, &guess, walk)?;
            (!skips_callee(space, &stack.frames)).then_some(found)
        });
        fitting.next().filter(|_| fitting.next().is_none())
    }

    /// The registers, with the frame pointer if the walk needs it, and their complete stack.
    fn with_frame_pointer(
        &mut self,
        space: &AddressSpace,
        registers: &Registers,
        walk: &mut dyn FnMut(&Registers) -> Stack,
    ) -> Option<(Registers, Stack)> {
        let (mut registers, fp) = (registers.clone(), space.arch().frame_pointer());
        let mut stack = walk(&registers);
        if stack.end == End::Incomplete(Reason::UnknownRegister) && registers.get(fp).is_none() {
            // No function further in has saved the register, so it still has this frame's value.
            let frame = *stack.frames.last()?;
            let (module, inside) = locate(space, frame.address().lookup())?;
            let (_, address) = locate(space, frame.address().raw())?;
            let height = self.heights.entry((module.id(), address)).or_insert_with(|| {
                let function = function_at(module, inside)?;
                infer::frame_pointer_height(module.elf(), function, address)
            });
            registers.set(fp, frame.sp()?.plus((*height)?).0);
            stack = walk(&registers);
        }
        (stack.end == End::Complete).then_some((registers, stack))
    }

    /// Where the arm64 function at `pc` can return to, if only its own file can call it.
    fn returns(&mut self, space: &AddressSpace, pc: ProcessAddress) -> Option<Vec<ProcessAddress>> {
        let (module, address) = locate(space, pc)?;
        let returns = self.returns.entry((module.id(), address)).or_insert_with(|| {
            let start = function_at(module, address).map(|function| function.start);
            start.and_then(|start| returns_of(module.elf(), start)).unwrap_or_default()
        });
        Some(returns.iter().map(|at| pc.plus(at.0.wrapping_sub(address.0))).collect())
    }
}

fn locate(space: &AddressSpace, address: ProcessAddress) -> Option<(&Module, ElfAddress)> {
    space.region(address)?.in_module(address).map(|(module, address)| (&**module, address))
}

/// The function around `address`, unless it is the cold part of one, which starts inside a frame.
fn function_at(module: &Module, address: ElfAddress) -> Option<std::ops::Range<ElfAddress>> {
    let elf = module.elf();
    let function = FrameSection::eh_frame(elf)?.function_at(elf, address)?;
    let at_start = module.described_rule(function.start)?;
    at_start.has_cfa_of(&Rule::at_entry(elf.arch())).then_some(function)
}

/// The target of the `b` or `bl` at `address`, and whether it is a `bl`.
fn branch(word: u32, address: ElfAddress) -> Option<(ElfAddress, bool)> {
    let distance = i64::from((word << 6) as i32 >> 4);
    (word & 0x7c00_0000 == 0x1400_0000).then(|| (address.plus(distance as u64), word >> 31 == 1))
}

/// The address after each call to `function`. `None` if it is exported, or some code jumps to it.
fn returns_of(elf: &Elf, function: ElfAddress) -> Option<Vec<ElfAddress>> {
    if elf.dynamic_symbols().defined().any(|symbol| symbol.address() == function) {
        return None;
    }
    let text = elf.section(".text")?;
    let words = (text.address.0..).step_by(4).map(ElfAddress).zip(text.data.as_chunks().0);
    let arrivals = words.filter_map(|(at, &word)| {
        let (target, is_call) = branch(u32::from_le_bytes(word), at)?;
        (target == function).then(|| is_call.then(|| at.plus(4)))
    });
    arrivals.collect()
}

/// Whether the third of the arm64 `frames` made a direct call to a function other than the second.
fn skips_callee(space: &AddressSpace, frames: &[Frame]) -> bool {
    let check = || {
        let (callee, inside) = locate(space, frames.get(1)?.address().lookup())?;
        let call = ProcessAddress(frames.get(2)?.address().raw().0.wrapping_sub(4));
        let (caller, call) = locate(space, call)?;
        let word = u32::from_le_bytes(*caller.elf().bytes_at(call)?.first_chunk()?);
        let (target, _) = branch(word, call)?;
        // A PLT entry can lead anywhere. It ends in a jump through a register.
        let leaves = |offset| {
            let instruction = infer::decode(caller.elf(), target.plus(offset));
            instruction.is_some_and(|it| matches!(it.flow, Flow::Return(_)))
        };
        let is_callee = caller.id() == callee.id()
            && function_at(callee, inside).is_some_and(|function| function.start == target);
        Some(!is_callee && ![12, 16].into_iter().any(leaves))
    };
    check().unwrap_or(false)
}
