//! Finding the interpreter in a file, by its size and its code. No symbol or name is needed.

use std::ops::Range;

use memchr::memmem;
use unspool_binary::{Arch, Elf, ElfAddress};
use unspool_unwind::{Module, Rule};
use zerocopy::FromZeros;

use super::shared::Layout;
use super::{Vm, arm64, x86};
use crate::Build;

/// The interpreter is written in assembly, and has one unwind entry of 14 to 18 KB.
const SIZES: Range<u64> = 10 << 10..32 << 10;

/// The interpreter's code, with the rules for those parts that its unwind entry gets wrong.
pub struct Assembly<'a> {
    pub code: &'a [u8],
    pub corrections: Vec<(Range<usize>, Rule)>,
}

pub fn recognize(module: &Module) -> Option<Box<dyn Build>> {
    let (elf, path) = (module.elf(), module.binary().path.display());
    let found = module.functions_of_size(SIZES).into_iter().find_map(|range| {
        let code =
            elf.bytes_at(range.start)?.get(..range.end.offset_from(range.start)? as usize)?;
        let dispatch = if elf.arch() == Arch::Arm64 { arm64::DISPATCH } else { x86::DISPATCH };
        // Each bytecode ends by decoding the next, and the first ones are short.
        (memmem::find_iter(&code[..1024], dispatch).count() >= 4).then_some((range, code))
    });
    let Some((range, code)) = found else {
        if elf.dynamic_symbols().find("luaJIT_setmode").is_some() {
            tracing::warn!("{path} holds a LuaJIT without unwind information: no Lua frames");
        }
        return None;
    };

    let mut assembly = Assembly { code, corrections: Vec::new() };
    let extract = if elf.arch() == Arch::Arm64 { arm64::extract } else { x86::extract };
    let mut vm = extract(&mut assembly).filter(|_| is_version_2_1(elf)).unwrap_or_else(|| {
        tracing::warn!("{path} holds a version of LuaJIT that is not supported: no Lua frames");
        assembly.corrections.clear();
        let layout = Layout::new_zeroed();
        Vm { arch: elf.arch(), layout, is_supported: false, dispatch: 0, first_header: 0 }
    });
    vm.layout.end = code.len() as u64;
    vm.layout = vm.layout.moved(range.start.0);
    let place = |part: Range<usize>| -> Range<ElfAddress> {
        range.start.plus(part.start as u64)..range.start.plus(part.end as u64)
    };
    module.correct(assembly.corrections.into_iter().map(|(part, rule)| (place(part), rule)));
    Some(Box::new(vm))
}

/// Other versions number their bytecode differently.
fn is_version_2_1(elf: &Elf) -> bool {
    let mut segments = elf.segments().iter().filter_map(|segment| elf.bytes_at(segment.address));
    segments.any(|bytes| memmem::find(bytes, b"LuaJIT 2.1").is_some())
}

/// The one value that all of `found` agree on.
pub fn agreed<T: PartialEq>(mut found: impl Iterator<Item = T>) -> Option<T> {
    let first = found.next()?;
    found.all(|other| other == first).then_some(first)
}
