//! What arm64 instructions do to the stack and the general registers. The encodings are those of
//! the Arm Architecture Reference Manual, chapter C4.

use unspool_binary::ElfAddress;

use super::machine::{Effect, Flow, Instruction};

const LR: u8 = 30;
/// As an operand, this number is SP in some places and zero in others.
const SP: u8 = 31;
const NOP: u32 = 0xd503_201f;

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn bits(self, low: u32, width: u32) -> u32 {
        self.0 >> low & ((1 << width) - 1)
    }

    fn signed(self, low: u32, width: u32) -> i64 {
        ((self.0 << (32 - low - width)) as i32 >> (32 - width)).into()
    }

    fn register(self, low: u32) -> u8 {
        self.bits(low, 5) as u8
    }

    /// `paciasp`, `pacibsp` or `bti c`.
    fn marks_entry(self) -> bool {
        self.is(0xffff_ffbf, 0xd503_233f) || self.0 == 0xd503_245f
    }

    fn lowers_sp(self) -> bool {
        let pushes_pair = self.is(0xffe0_03e0, 0xa9a0_03e0);
        let pushes_one = self.is(0xfff0_0fe0, 0xf810_0fe0);
        pushes_pair || pushes_one || self.is(0xff80_03ff, 0xd100_03ff)
    }
}

pub(super) fn decode(code: &[u8], address: ElfAddress) -> Option<Instruction> {
    let word = Word(u32::from_le_bytes(*code.first_chunk()?));
    let is_between_functions = word.0 == NOP || word.marks_entry();
    Some(Instruction {
        length: 4,
        effects: effects(word),
        flow: flow(word, address),
        is_between_functions,
    })
}

fn flow(word: Word, address: ElfAddress) -> Flow {
    let target = |low, width| address.plus((word.signed(low, width) * 4) as u64);
    match word {
        _ if word.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        _ if word.is(0xfc00_0000, 0x9400_0000) || word.is(0xfeff_f000, 0xd63f_0000) => Flow::Call,
        // b.cond; cbz and cbnz.
        _ if word.is(0xff00_0000, 0x5400_0000) || word.is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branch(target(5, 19))
        }
        _ if word.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        _ if word.is(0xffff_fc1f, 0xd65f_0000) => Flow::Return(Some(word.register(5))),
        // retaa and retab; `br x16` and `br x17`, which are tail calls by convention.
        _ if word.is(0xffff_fbff, 0xd65f_0bff) || word.is(0xffff_ffdf, 0xd61f_0200) => {
            Flow::Return(Some(LR))
        }
        // Other branches to a register; brk and hlt; udf.
        _ if word.is(0xfe00_0000, 0xd600_0000)
            || word.is(0xff00_0003, 0xd400_0000)
            || word.0 >> 16 == 0 =>
        {
            Flow::Unknown
        }
        _ => Flow::Next,
    }
}

fn effects(word: Word) -> Vec<Effect> {
    let (to, from) = (word.register(0), word.register(5));
    let clobber = |register| if register == SP { vec![] } else { vec![Effect::Clobber(register)] };
    match word {
        // add and sub, with an immediate. Registers other than SP count and point in loops.
        _ if word.is(0xbf80_0000, 0x9100_0000) && (from == SP || to == SP) => {
            let amount = i64::from(word.bits(10, 12)) << (12 * word.bits(22, 1));
            vec![Effect::Add {
                to,
                from,
                amount: if word.bits(30, 1) == 1 { -amount } else { amount },
            }]
        }
        _ if word.is(0xffe0_ffe0, 0xaa00_03e0) && to != SP && word.register(16) != SP => {
            vec![Effect::Add { to, from: word.register(16), amount: 0 }]
        }
        // add and sub with an extended register, and logic with an immediate, can write SP.
        _ if word.is(0xbfe0_0000, 0x8b20_0000) || word.is(0xff80_0000, 0x9200_0000) => {
            vec![Effect::Clobber(to)]
        }
        _ if word.is(0x3a00_0000, 0x2800_0000) => pair(word),
        _ if word.is(0x3a00_0000, 0x3800_0000) => single(word),
        // Conditional compares have flags where others have a destination.
        _ if word.is(0x1fe0_0000, 0x1a40_0000) => vec![],
        // Other data processing; literal and exclusive loads; mrs; moves from floating point.
        _ if word.is(0x1c00_0000, 0x1000_0000)
            || word.is(0x0e00_0000, 0x0a00_0000)
            || word.is(0x3f00_0000, 0x1800_0000)
            || word.is(0x3f40_0000, 0x0840_0000)
            || word.is(0xfff0_0000, 0xd530_0000)
            || word.is(0x5f21_fc00, 0x1e20_0000) && word.bits(17, 2) != 1 =>
        {
            clobber(to)
        }
        _ => vec![],
    }
}

/// `ldp` and `stp`.
fn pair(word: Word) -> Vec<Effect> {
    let (size, is_vector) = (word.bits(30, 2), word.bits(26, 1) == 1);
    let scale = if is_vector { 4 << size } else { 4 << (size >> 1) };
    let registers = if is_vector { vec![] } else { vec![word.register(0), word.register(10)] };
    let indexing = Indexing::from_bits(word.bits(23, 2));
    transfer(
        word,
        &registers,
        size == 2,
        word.bits(22, 1) == 1,
        word.signed(15, 7) * scale,
        indexing,
    )
}

/// `ldr` and `str`, and their relatives.
fn single(word: Word) -> Vec<Effect> {
    let (size, operation) = (word.bits(30, 2), word.bits(22, 2));
    let is_prefetch = size == 3 && operation == 2;
    let registers =
        if word.bits(26, 1) == 1 || is_prefetch { vec![] } else { vec![word.register(0)] };
    let is_load = operation != 0;
    match (word.bits(24, 1), word.bits(21, 1)) {
        (1, _) => transfer(
            word,
            &registers,
            size == 3,
            is_load,
            (word.bits(10, 12) << size).into(),
            Indexing::Offset,
        ),
        (_, 0) => transfer(
            word,
            &registers,
            size == 3,
            is_load,
            word.signed(12, 9),
            Indexing::from_bits(word.bits(10, 2)),
        ),
        // The offset is in a register, or the operation is atomic.
        _ => {
            transfer(word, &registers, false, is_load || word.bits(10, 2) == 0, 0, Indexing::Offset)
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Indexing {
    Offset,
    Before,
    After,
}

impl Indexing {
    fn from_bits(bits: u32) -> Self {
        match bits {
            1 => Self::After,
            3 => Self::Before,
            _ => Self::Offset,
        }
    }
}

fn transfer(
    word: Word,
    registers: &[u8],
    is_whole: bool,
    is_load: bool,
    amount: i64,
    indexing: Indexing,
) -> Vec<Effect> {
    let base = word.register(5);
    let first = if indexing == Indexing::After { 0 } else { amount };
    let slots = registers.iter().zip([first, first + 8]).filter(|(register, _)| **register != SP);
    let moves = slots.filter_map(|(&register, offset)| match (is_load, is_whole) {
        (true, true) => Some(Effect::Load { to: register, base, offset }),
        (true, false) => Some(Effect::Clobber(register)),
        (false, true) => Some(Effect::Store { from: register, base, offset }),
        (false, false) => None,
    });
    let write_back =
        (indexing != Indexing::Offset).then_some(Effect::Add { to: base, from: base, amount });
    moves.chain(write_back).collect()
}

/// Whether the first half of `code` could end a function, and the second half start one.
pub(super) fn looks_like_start(code: &[u8; 16]) -> bool {
    let word = |index: usize| Word(u32::from_le_bytes(code.as_chunks().0[index]));
    let (before, after) = (word(1), word(2));
    let ends =
        before.0 == NOP || !matches!(flow(before, ElfAddress(0)), Flow::Next | Flow::Branch(_));
    ends && (after.marks_entry() || after.lowers_sp())
}
