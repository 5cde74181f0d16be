//! What `generated.h` needs to step out of the JIT's code and out of regular expressions.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, Register};
use rustc_hash::FxHashMap;
use unspool_binary::{Arch, ElfAddress, ProcessAddress};
use unspool_target::Memory;
use unspool_unwind::{AddressSpace, Base, Code, Location, Module, Region, Rule};

use crate::types::php::{PhpLayout, PhpRange};

/// No prologue is longer.
const PROLOGUE_BYTES: u64 = 128;

/// Describes the frame of `execute_ex`, whose code is `vm`. Leaves `layout` as it is if it cannot.
pub fn describe_vm(module: &Module, vm: &Range<ElfAddress>, layout: &mut PhpLayout) -> Option<()> {
    let arch = module.elf().arch();
    let rule = |offset| Some((offset, module.described_rule(vm.start.plus(offset))?));
    let size = vm.end.offset_from(vm.start)?;
    // The first rule of those that have saved the most, in the largest frame.
    let (offset, rule) = (0..size.min(PROLOGUE_BYTES)).rev().filter_map(rule).max_by_key(|it| {
        let cfa = it.1.cfa().unwrap_or_default();
        (it.1.saves().count(), cfa.base == arch.frame_pointer(), cfa.offset)
    })?;
    let cfa = rule.cfa().filter(|cfa| cfa.index.is_none() && cfa.load_and_add.is_none())?;
    let has_frame_pointer = cfa.base == arch.frame_pointer();
    let height = match arch {
        Arch::Arm64 => cfa.offset + record_offset(&rule, arch)?,
        Arch::X86_64 if has_frame_pointer => x86_height(module.elf().bytes_at(vm.start)?),
        Arch::X86_64 => cfa.offset,
    };
    layout.vm_height = height.try_into().ok()?;
    layout.vm_has_frame_pointer = has_frame_pointer.into();
    layout.stand_in = vm.start.plus(offset + 1).0;
    Some(())
}

/// Where the caller's frame pointer is saved, from the CFA.
fn record_offset(rule: &Rule, arch: Arch) -> Option<i64> {
    rule.saves().find_map(|save| match save {
        (register, Location::SavedAt(Base::Cfa, at)) if register == arch.frame_pointer() => {
            Some(at)
        }
        _ => None,
    })
}

/// The size of the frame that the prologue at the start of `code` makes, with the return address.
fn x86_height(code: &[u8]) -> i64 {
    let prologue = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    let sizes = prologue.take_while(|it| it.flow_control() == FlowControl::Next).map(|it| {
        let constant = || it.try_immediate(1).map_or(0, u64::cast_signed);
        match (it.mnemonic(), it.op0_register()) {
            (Mnemonic::Push, _) => 8,
            (Mnemonic::Sub, Register::RSP) => constant(),
            (Mnemonic::Add, Register::RSP) => constant().wrapping_neg(),
            _ => 0,
        }
    });
    sizes.fold(8, i64::wrapping_add)
}

/// The buffer of OPcache's JIT. Its last two words say how far it is filled, and where its stubs end.
///
/// It cannot be executed while the JIT writes to it, so the one that is `known` is kept meanwhile.
pub fn jit_buffer(space: &AddressSpace, memory: &dyn Memory, known: PhpRange) -> PhpRange {
    let range = |region: &Region| PhpRange::new(region.range.start.0..region.range.end.0);
    let is_buffer = |region: &&Region| {
        let word = |below: u64| memory.read_u64(region.range.end.plus(below.wrapping_neg()));
        region.code == Code::Generated
            && [16, 8]
                .map(word)
                .iter()
                .all(|it| it.is_some_and(|address| range(region).holds(address)))
    };
    match space.region(ProcessAddress(known.start)) {
        Some(region) if range(region) == known => known,
        other => match space.regions().iter().find(is_buffer) {
            Some(region) => range(region),
            None if other.is_none() => known,
            None => PhpRange::new(0..0),
        },
    }
}

/// Describes `pcre2_jit_match`, which is in PHP itself or in a library that it uses.
pub fn describe_regex(space: &AddressSpace, layout: &mut PhpLayout) {
    let known = space.region(ProcessAddress(layout.regex_caller.start));
    if known.is_some_and(|region| region.code != Code::Generated) {
        return;
    }
    let find = |name| {
        space.regions().iter().find_map(|region| {
            let Code::File { module, bias } = &region.code else { return None };
            let symbol = module.elf().dynamic_symbols().find(name)?;
            let code = module.elf().bytes_at(symbol.address())?.get(..symbol.size() as usize)?;
            let arguments = if space.arch() == Arch::Arm64 { 0 } else { x86_arguments(code)? };
            Some((
                PhpRange { start: symbol.address().0, size: symbol.size() }.moved(*bias),
                arguments,
            ))
        })
    };
    let found = find("php_pcre2_jit_match").or_else(|| find("pcre2_jit_match_8"));
    (layout.regex_caller, layout.regex_arguments) = found.unwrap_or((PhpRange::new(0..0), 0));
}

/// How far above SP the one local variable lies whose address `code` passes to another function.
fn x86_arguments(code: &[u8]) -> Option<u64> {
    // The registers that point into the frame, each with its distance from the SP of the entry.
    let mut pointers = FxHashMap::from_iter([(Register::RSP, 0u64)]);
    for it in Decoder::new(64, code, DecoderOptions::NONE) {
        let (sp, target) = (*pointers.get(&Register::RSP)?, it.op0_register().full_register());
        let of = |register| pointers.get(&register).copied();
        let (target, value) = match (it.mnemonic(), target) {
            (Mnemonic::Call, _) if of(Register::RDI).is_some() => {
                return Some(of(Register::RDI)?.wrapping_sub(sp));
            }
            (Mnemonic::Push, _) => (Register::RSP, Some(sp.wrapping_sub(8))),
            (Mnemonic::Sub, Register::RSP) => {
                (target, Some(sp.wrapping_sub(it.try_immediate(1).ok()?)))
            }
            // An epilogue can come before the call.
            (Mnemonic::Pop, _) | (_, Register::RSP) => continue,
            (Mnemonic::Mov, _) => (target, of(it.op1_register())),
            (Mnemonic::Lea, _) => (
                target,
                of(it.memory_base()).map(|base| base.wrapping_add(it.memory_displacement64())),
            ),
            _ => continue,
        };
        match value.filter(|_| target != Register::None) {
            Some(value) => pointers.insert(target, value),
            None => pointers.remove(&target),
        };
    }
    None
}
