//! Where a thread's `executor_globals` are.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use object::LittleEndian as LE;
use object::elf::{R_AARCH64_GLOB_DAT, R_X86_64_GLOB_DAT, R_X86_64_TPOFF64};
use rustc_hash::FxHashSet;
use unspool_binary::{Arch, Elf, ProcessAddress};
use unspool_target::{Memory, PageCache};
use unspool_unwind::Frame;

use super::recognize::code;
use crate::types::php::{PHP_GLOBALS_BAILOUT, PhpLayout, PhpLoaded};

/// Where a thread's storage has its `pthread_t`, and how far below the thread pointer that can lie.
const STORAGE_THREAD: u64 = 16;
const PTHREAD_DISTANCE: u64 = 3072;
/// How much of a stack is searched from its leaf, and from its root, above which a thread has its
/// own variables.
const SEARCHED_BYTES: u64 = 16 << 10;

/// Fills in the way to the globals, if the file shows it.
pub fn find(elf: &Elf, layout: &mut PhpLayout) -> Option<()> {
    if let Some(globals) = variable(elf, "executor_globals") {
        layout.globals = globals;
        return Some(());
    }
    layout.globals = variable(elf, "executor_globals_offset")?;
    layout.is_thread_safe = 1;
    layout.storage = match elf.arch() {
        Arch::X86_64 => {
            let (address, code) = code(elf, "zend_is_executing")?;
            x86_storage(address.0, code, |slot| is_thread_slot(elf, slot))?
        }
        Arch::Arm64 => {
            let (address, code) = code(elf, "tsrm_get_ls_cache_tcb_offset")?;
            arm64_storage(address.0, code)?
        }
    };
    Some(())
}

/// A program that uses a library's variable gets a copy, which the library then uses too. So its
/// address is taken from where the library's own code takes it.
fn variable(elf: &Elf, name: &str) -> Option<PhpLoaded> {
    let (value, symbols) = (elf.find_symbol(name)?.address(), elf.dynamic_symbols());
    let relocation = elf.symbolic_relocations().iter().find(|it| {
        matches!(it.r_type(LE, false), R_X86_64_GLOB_DAT | R_AARCH64_GLOB_DAT)
            && symbols.get(it.r_sym(LE, false) as usize).is_some_and(|it| it.address() == value)
    });
    Some(PhpLoaded { value: value.0, slot: relocation.map_or(0, |it| it.r_offset.get(LE)) })
}

fn is_thread_slot(elf: &Elf, slot: u64) -> bool {
    let mut at_slot = elf.symbolic_relocations().iter().filter(|it| it.r_offset.get(LE) == slot);
    at_slot.any(|it| it.r_type(LE, false) == R_X86_64_TPOFF64)
}

/// The offset of the one thread-local variable that `code` uses. Those lie below the thread pointer.
fn x86_storage(address: u64, code: &[u8], is_slot: impl Fn(u64) -> bool) -> Option<PhpLoaded> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().find_map(|it| {
        let place = it.memory_displacement64();
        let value = match (it.mnemonic(), it.op1_kind()) {
            _ if it.is_ip_rel_memory_operand() => {
                return is_slot(place).then_some(PhpLoaded { value: 0, slot: place });
            }
            (Mnemonic::Mov, OpKind::Immediate32to64) => it.immediate(1),
            (Mnemonic::Lea, _) => place,
            _ if it.segment_prefix() == Register::FS => place,
            _ => return None,
        };
        (value.cast_signed() < 0).then_some(PhpLoaded { value, slot: 0 })
    })
}

/// The offset that `code` returns, which it makes of constants or takes from a slot.
fn arm64_storage(address: u64, code: &[u8]) -> Option<PhpLoaded> {
    let mut value = 0u64;
    for (&word, at) in code.as_chunks().0.iter().zip((address..).step_by(4)) {
        let word = u64::from(u32::from_le_bytes(word));
        let (twelve, sixteen) = (word >> 10 & 0xfff, word >> 5 & 0xffff);
        value = match word & 0xff80_0000 {
            0xd280_0000 => sixteen << (16 * (word >> 21 & 3)), // movz
            0xf280_0000 => value | sixteen << (16 * (word >> 21 & 3)), // movk
            // add, to anything but SP
            0x9100_0000 if word >> 5 & 31 != 31 => {
                value.wrapping_add(twelve << (12 * (word >> 22 & 1)))
            }
            0xf900_0000 if word >> 22 & 1 == 1 => {
                return Some(PhpLoaded { value: 0, slot: value.wrapping_add(8 * twelve) }); // ldr
            }
            _ if word & 0x9f00_0000 == 0x9000_0000 => {
                let pages = (word >> 5 << 45 | (word >> 29 & 3) << 43).cast_signed() >> 31;
                (at & !0xfff).checked_add_signed(pages).filter(|it| it >> 48 == 0)? // adrp
            }
            _ => value,
        };
    }
    (value != 0).then_some(PhpLoaded { value, slot: 0 })
}

/// The thread pointer of the thread with these native frames, in a thread-safe build.
///
/// Its stack holds the address of its storage in many places. The right one has globals that point
/// back into this stack, and names a thread whose own variable leads to it.
pub fn thread_pointer(
    layout: &PhpLayout,
    native: &[Frame],
    memory: &dyn Memory,
) -> Option<ProcessAddress> {
    if layout.is_thread_safe == 0 {
        return None;
    }
    let memory = PageCache::new(memory);
    let word = |base: u64, offset: u64| memory.read_u64(ProcessAddress(base).plus(offset));
    let load = |it: PhpLoaded| if it.slot == 0 { Some(it.value) } else { word(it.slot, 0) };
    let (globals, variable) = (word(load(layout.globals)?, 0)?, load(layout.storage)?);
    let mut pointers = native.iter().filter_map(|frame| Some(frame.sp()?.0));
    let stack = pointers.next()?..pointers.next_back()?;

    let offsets = || (0..SEARCHED_BYTES).step_by(8);
    let words = [stack.start, stack.end].map(|from| offsets().map_while(move |it| word(from, it)));
    let mut seen = FxHashSet::default();
    let is_candidate = |&it: &u64| it % 8 == 0 && it >> 16 != 0 && it >> 48 == 0 && seen.insert(it);
    words.into_iter().flatten().filter(is_candidate).find_map(|storage| {
        let bailout = word(storage.wrapping_add(globals), PHP_GLOBALS_BAILOUT.into())?;
        let thread = word(storage, STORAGE_THREAD).filter(|_| stack.contains(&bailout))?;
        let mut near = (0..=PTHREAD_DISTANCE).step_by(8).map(|it| thread.wrapping_add(it));
        near.find(|&pointer| word(pointer, variable) == Some(storage)).map(ProcessAddress)
    })
}

#[cfg(test)]
mod tests {
    use unspool_testkit::{Scratch, damaged};

    use super::*;

    /// Assembles `text` at address 0x1000.
    fn assembled(prefix: &str, text: &str) -> Vec<u8> {
        let scratch = Scratch::new();
        scratch.write("code.s", format!("{text}\n"));
        scratch.run(&format!(
            "{prefix}as code.s -o code.o && {prefix}ld -e0 -Ttext=0x1000 --defsym=slot=0x5468 code.o &&
             {prefix}objcopy -O binary -j .text a.out code"
        ));
        std::fs::read(scratch.path("code")).unwrap()
    }

    #[test]
    fn each_way_to_reach_a_threads_variable_on_arm64_is_followed() {
        for (text, value, slot) in [
            ("bti c; adrp x0, slot; ldr x0, [x0, :lo12:slot]; ret", 0, 0x5468),
            ("movz x0, 1, lsl 16; movk x0, 0x18; ret", 0x10018, 0),
            ("mov x0, xzr; add x0, x0, 2, lsl 12; add x0, x0, 0x20; ret", 0x2020, 0),
        ] {
            let code = assembled("aarch64-linux-gnu-", text);
            assert_eq!(arm64_storage(0x1000, &code), Some(PhpLoaded { value, slot }), "{text}");
            damaged(&code, 200, |code| _ = arm64_storage(0x1000, &code));
        }
        assert_eq!(arm64_storage(0x1000, &assembled("aarch64-linux-gnu-", "mov x0, 0; ret")), None);
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn each_way_to_reach_a_threads_variable_on_x86_is_followed() {
        let below = 24u64.wrapping_neg();
        for (text, value, slot) in [
            ("mov slot+8(%rip), %rdx; mov slot(%rip), %rax; mov %fs:(%rax), %rax", 0, 0x5468),
            ("mov $-24, %rax; mov %fs:(%rax), %rax", below, 0),
            ("mov slot+8(%rip), %rax; add %fs:-24, %rax", below, 0),
            ("mov %fs:0, %rax; lea -24(%rax), %rax", below, 0),
        ] {
            let code = assembled("", text);
            let found = x86_storage(0x1000, &code, |slot| slot == 0x5468);
            assert_eq!(found, Some(PhpLoaded { value, slot }), "{text}");
        }
    }
}
