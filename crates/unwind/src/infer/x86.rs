//! What x86-64 instructions do to the stack and the general registers.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};
use unspool_binary::ElfAddress;

use super::machine::{Effect, Flow, Instruction};

const RBP: u8 = 6;
const RSP: u8 = 7;
/// No general register has this number. It holds a word on its way from memory to memory.
const SPARE: u8 = 31;

pub(super) fn decode(code: &[u8], address: ElfAddress) -> Option<Instruction> {
    let decoded = Decoder::with_ip(64, code, address.0, DecoderOptions::NONE).decode();
    if decoded.is_invalid() {
        return None;
    }
    let target = ElfAddress(decoded.near_branch_target());
    let flow = match decoded.flow_control() {
        _ if decoded.mnemonic() == Mnemonic::Syscall => Flow::Next,
        _ if decoded.mnemonic() == Mnemonic::Hlt => Flow::Unknown,
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::Return if decoded.code() == Code::Retnq => Flow::Return(None),
        // A jump through the GOT is a tail call. Other indirect jumps may be a switch's.
        FlowControl::IndirectBranch if decoded.is_ip_rel_memory_operand() => Flow::Return(None),
        _ => Flow::Unknown,
    };
    let effects = match flow {
        Flow::Next => exact_effects(&decoded).unwrap_or_else(|| clobbers(&decoded)),
        _ => Vec::new(),
    };
    let is_between_functions = matches!(decoded.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64);
    Some(Instruction { length: decoded.len() as u64, effects, flow, is_between_functions })
}

fn exact_effects(decoded: &iced_x86::Instruction) -> Option<Vec<Effect>> {
    let register = |operand| {
        let is_whole =
            decoded.op_kind(operand) == OpKind::Register && decoded.op_register(operand).is_gpr64();
        number(decoded.op_register(operand)).filter(|_| is_whole)
    };
    let memory = || {
        let is_plain = decoded.memory_index() == Register::None && !decoded.has_segment_prefix();
        let base = Some(decoded.memory_base()).filter(|base| is_plain && base.is_gpr64());
        Some((number(base?)?, decoded.memory_displacement64() as i64))
    };
    let add = |to, from, amount| Effect::Add { to, from, amount };
    let pop = |to| [Effect::Load { to, base: RSP, offset: 0 }, add(RSP, RSP, 8)];
    let immediate = || decoded.try_immediate(1).ok().map(|value| value as i64);
    Some(match (decoded.mnemonic(), register(0), register(1)) {
        (Mnemonic::Push, Some(from), _) => {
            vec![Effect::Store { from, base: RSP, offset: -8 }, add(RSP, RSP, -8)]
        }
        (Mnemonic::Push, None, _) if decoded.code() == Code::Push_rm64 && memory().is_some() => {
            let (base, offset) = memory()?;
            let push = Effect::Store { from: SPARE, base: RSP, offset: -8 };
            vec![Effect::Load { to: SPARE, base, offset }, push, add(RSP, RSP, -8)]
        }
        (Mnemonic::Pop, Some(to), _) if to != RSP => pop(to).into(),
        (Mnemonic::Push | Mnemonic::Pushfq | Mnemonic::Pop | Mnemonic::Popfq, None, _) => {
            vec![add(RSP, RSP, decoded.stack_pointer_increment().into())]
        }
        (Mnemonic::Leave, ..) => [&[add(RSP, RBP, 0)][..], &pop(RBP)].concat(),
        (Mnemonic::Mov, Some(to), Some(from)) => vec![add(to, from, 0)],
        (Mnemonic::Mov, Some(to), None) => {
            memory().map(|(base, offset)| vec![Effect::Load { to, base, offset }])?
        }
        (Mnemonic::Mov, None, Some(from)) => {
            memory().map(|(base, offset)| vec![Effect::Store { from, base, offset }])?
        }
        (Mnemonic::Lea, Some(to), _) => {
            memory().map(|(base, offset)| vec![add(to, base, offset)])?
        }
        // Other registers count and point in loops, which each search runs only once.
        (Mnemonic::Add, Some(RSP), _) => vec![add(RSP, RSP, immediate()?)],
        (Mnemonic::Sub, Some(RSP), _) => vec![add(RSP, RSP, -immediate()?)],
        (Mnemonic::Syscall, ..) => [0, 2, 11].map(Effect::Clobber).into(),
        _ => return None,
    })
}

fn clobbers(decoded: &iced_x86::Instruction) -> Vec<Effect> {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(decoded).used_registers().iter();
    let written = used.filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead));
    written.filter_map(|used| number(used.register())).map(Effect::Clobber).collect()
}

/// A general register's DWARF number.
fn number(register: Register) -> Option<u8> {
    const BY_ENCODING: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr().then(|| BY_ENCODING[register.full_register().number()])
}

/// Whether the first half of `code` could end a function, and the second half start one.
pub(super) fn looks_like_start(code: &[u8; 16]) -> bool {
    let (before, after) = code.split_at(8);
    // ret, int3 or a nop; call or jmp; a short or an indirect jmp; ud2.
    let ends = matches!(
        before,
        [.., 0xc3 | 0xcc | 0x90 | 0x00]
            | [.., 0xe8 | 0xe9, _, _, _, _]
            | [.., 0xeb, _]
            | [.., 0xff, 0xe0..=0xe7]
            | [.., 0x0f, 0x0b]
    );
    // endbr64; push; sub rsp.
    let starts = matches!(
        after,
        [0xf3, 0x0f, 0x1e, 0xfa, ..]
            | [0x50 | 0x53 | 0x55, ..]
            | [0x41, 0x54..=0x57, ..]
            | [0x48, 0x81 | 0x83, 0xec, ..]
    );
    // A `mov` to rbx or r12, as prologues have, ends in the byte of `ret` or `int3`.
    ends && starts && !matches!(before, [.., 0x89 | 0x8b, 0xc3 | 0xcc])
}
