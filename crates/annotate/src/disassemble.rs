//! Machine code as text: x86-64 in the syntax of `objdump` and `perf annotate`, and arm64 in Arm's.

use iced_x86::{DecoderOptions, Formatter, GasFormatter};
use unspool_binary::Arch;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

pub struct Decoded {
    pub address: u64,
    pub length: u64,
    pub text: String,
    /// Where it leads, if it is a direct call or jump.
    pub target: Option<u64>,
}

pub fn disassemble(arch: Arch, code: &[u8], start: u64) -> Vec<Decoded> {
    match arch {
        Arch::X86_64 => x86_64(code, start),
        Arch::Arm64 => {
            let words = code.as_chunks().0.iter().enumerate();
            words.map(|(index, word)| arm64(word, start.wrapping_add(4 * index as u64))).collect()
        }
    }
}

fn x86_64(code: &[u8], start: u64) -> Vec<Decoded> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    options.set_first_operand_char_index(7);
    let describe = |instruction: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        let target = Some(instruction.near_branch_target()).filter(|&target| target != 0);
        Decoded { address: instruction.ip(), length: instruction.len() as u64, text, target }
    };
    iced_x86::Decoder::with_ip(64, code, start, DecoderOptions::NONE)
        .into_iter()
        .map(describe)
        .collect()
}

fn arm64(word: &[u8; 4], address: u64) -> Decoded {
    let decoded = InstDecoder::default().decode(&mut U8Reader::new(word));
    let mut text = decoded
        .map_or_else(|_| format!(".inst {:#010x}", u32::from_le_bytes(*word)), |it| it.to_string());
    // The library gives a target as its distance, such as `$-0x10`.
    let absolute = text.rsplit_once('$').and_then(|(before, distance)| {
        let distance = i64::from_str_radix(&distance.replace("0x", ""), 16).ok()?;
        let from = if before.starts_with("adrp") { address & !0xfff } else { address };
        Some((before.to_owned(), from.wrapping_add_signed(distance)))
    });
    let mut target = None;
    if let Some((before, place)) = absolute {
        target = (!before.starts_with(['a', 'l', 'p'])).then_some(place);
        text = format!("{before}{place:#x}");
    }
    Decoded { address, length: 4, text, target }
}
