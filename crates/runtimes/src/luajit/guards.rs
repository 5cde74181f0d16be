//! The instructions of a compiled trace that tell which snapshot its code belongs to.

use iced_x86::{Code, Decoder, DecoderOptions, OpKind, Register};
use unspool_binary::Arch;

use super::shared::{Heap, field};

/// What an instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// It can leave the trace, with the state in this snapshot.
    Guard(usize),
    /// It stores a new frame base.
    MovesBase,
    /// It calls a helper or a foreign function.
    Call,
}

/// A trace's code and its surroundings.
pub struct Listing<'a> {
    pub heap: Heap<'a>,
    pub start: u64,
    pub code: &'a [u8],
    /// The address of `global_State`.
    pub global: u64,
    /// The code and the snapshot of each side trace. Its guards were patched to jump there.
    pub sides: &'a [(u64, usize)],
    pub snapshots: usize,
}

impl Listing<'_> {
    /// Each event, in order, with the offset at which its instruction ends.
    pub fn events(&self, arch: Arch, dispatch: u32) -> Vec<(u32, Event)> {
        match arch {
            Arch::X86_64 => self.x86(dispatch),
            Arch::Arm64 => self.arm64(),
        }
    }

    fn guard(&self, target: u64, stub: impl FnOnce() -> Option<usize>) -> Option<Event> {
        if target.wrapping_sub(self.start) < self.code.len() as u64 {
            return None;
        }
        let side = self.sides.iter().find(|(code, _)| *code == target);
        side.map(|&(_, snapshot)| snapshot).or_else(stub).map(Event::Guard)
    }

    fn x86(&self, dispatch: u32) -> Vec<(u32, Event)> {
        let jit_base = u64::from(self.heap.layout.jit_base);
        let decoder = Decoder::with_ip(64, self.code, self.start, DecoderOptions::NONE);
        let events = decoder.into_iter().filter_map(|at| {
            let event = if at.is_call_near() || at.is_call_near_indirect() {
                Event::Call
            } else if at.op0_kind() == OpKind::NearBranch64 {
                let target = at.near_branch64();
                self.guard(target, || self.x86_exit(target))?
            } else {
                let field = match at.memory_base() {
                    Register::R14 => jit_base.wrapping_sub(dispatch.into()),
                    Register::None => self.global.wrapping_add(jit_base),
                    _ => return None,
                };
                let is_store = matches!(at.code(), Code::Mov_rm64_r64 | Code::Mov_rm32_r32);
                (is_store && at.memory_displacement64() == field).then_some(Event::MovesBase)?
            };
            Some((at.next_ip().wrapping_sub(self.start) as u32, event))
        });
        events.collect()
    }

    /// A stub pushes the low byte of its number. The last of its group of 32 pushes the high byte.
    fn x86_exit(&self, stub: u64) -> Option<usize> {
        let pushed = |offset: i64| match self.heap.word(stub, offset)?.to_le_bytes() {
            [0x6a, byte, ..] => Some(usize::from(byte)),
            _ => None,
        };
        let low = pushed(0)?;
        Some(pushed(4 * (31 - low as i64 % 32) + 2)? << 8 | low)
    }

    fn arm64(&self) -> Vec<(u32, Event)> {
        let jit_base = self.heap.layout.jit_base;
        let stubs = self.arm64_stubs();
        let event = |address: u64, word: u32| {
            let signed = |shift: u32, bits: u32| {
                i64::from((word << (32 - bits - shift)) as i32 >> (32 - bits))
            };
            let distance = match word >> 24 {
                0xf9 if word & !31 == 0xf900_02c0 | jit_base << 7 => return Some(Event::MovesBase),
                0x94..=0x97 => return Some(Event::Call), // bl
                0xd6 if word >> 16 == 0xd63f => return Some(Event::Call), // blr
                0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => signed(5, 19), // b.cond, cbz, cbnz
                0x36 | 0x37 | 0xb6 | 0xb7 => signed(5, 14), // tbz, tbnz
                0x14..=0x17 => signed(0, 26),            // b
                _ => return None,
            };
            let target = address.wrapping_add_signed(4 * distance);
            let exit = || Some(target.checked_sub(stubs?)? as usize / 4);
            self.guard(target, || exit().filter(|&exit| exit <= self.snapshots))
        };
        let words = self.code.as_chunks().0.iter().zip((0u32..).step_by(4));
        let events = words.filter_map(|(&word, offset)| {
            let address = self.start.wrapping_add(offset.into());
            Some((offset + 4, event(address, u32::from_le_bytes(word))?))
        });
        events.collect()
    }

    /// A trace's stubs follow it, one instruction each, after a `movz w0` that holds its number.
    fn arm64_stubs(&self) -> Option<u64> {
        let end = self.start.wrapping_add(self.code.len() as u64);
        let is_number = |at: &u64| {
            let word = self.heap.bytes(*at, 4).and_then(|bytes| field(&bytes, 0, 4));
            word.is_some_and(|word| word & 0xffe0_001f == 0x5280_0000)
        };
        (0..16).map(|index| end.wrapping_add(4 * index)).find(is_number).map(|at| at + 4)
    }
}
