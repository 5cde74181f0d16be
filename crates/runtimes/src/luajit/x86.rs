//! Reads offsets out of the x86-64 interpreter, which `vm_x64.dasc` or `vm_x86.dasc` makes.
//!
//! r14 points into the VM's state, rbp at the Lua thread, and rbx at the bytecode.

use memchr::memmem;
use unspool_binary::Arch;
use unspool_unwind::{Base, Cfa, Location, Rule};

use super::Vm;
use super::recognize::{Assembly, agreed};
use super::shared::{CFrame, Layout};

/// `movzx ecx, ah; movzx ebp, al`
pub const DISPATCH: &[u8] = b"\x0f\xb6\xcc\x0f\xb6\xe8";

/// `push rbx; push r15; push r14; sub rsp, 40`. A `push rbp` has come first.
const PROLOGUE: &[u8] = b"\x53\x41\x57\x41\x56\x48\x83\xec\x28";
/// `add rsp, 40; pop r14; pop r15; pop rbx; pop rbp`
const EPILOGUE: &[u8] = b"\x48\x83\xc4\x28\x41\x5e\x41\x5f\x5b\x5d";
/// `push r13; push r12; push r11; push r10`
const EXIT_HANDLER: &[u8] = b"\x41\x55\x41\x54\x41\x53\x41\x52";
/// `mov rax, ~(1 << 63); movq xmm2, rax`, which starts `lj_vm_floor`.
const FIRST_HELPER: &[u8] = b"\x48\xb8\xff\xff\xff\xff\xff\xff\xff\x7f\x66\x48\x0f\x6e\xd0";

const RDX: u8 = 1;
const RBX: u8 = 3;
const RBP: u8 = 6;
const RSP: u8 = 7;

/// The 32-bit operand between each `before` and `after`.
fn operands<'a>(
    code: &'a [u8],
    before: &[u8],
    after: &'a [u8],
) -> impl Iterator<Item = u32> + use<'a> {
    let ends: Vec<_> = memmem::find_iter(code, before).map(|at| at + before.len()).collect();
    ends.into_iter().filter_map(move |end| {
        let (operand, rest) = code[end..].split_first_chunk()?;
        rest.starts_with(after).then_some(u32::from_le_bytes(*operand))
    })
}

pub fn extract(assembly: &mut Assembly<'_>) -> Option<Vm> {
    let code = assembly.code;
    let has = |bytes: &[u8]| memmem::find(code, bytes).is_some();
    // add rbx, 4
    let is_gc64 = has(&[DISPATCH, b"\x48\x83\xc3\x04"].concat());
    let mut layout = Layout::of_objects(is_gc64);
    (layout.base_register, layout.kept_base_register, layout.pc_register) = (RDX, RBP, RBX);
    layout.cframe = match is_gc64 {
        true => CFrame { thread: 16, pc: 24, previous: 32, results: 8, record: 0 },
        false => CFrame { thread: 24, pc: 28, previous: 32, results: 16, record: 0 },
    };
    // An instruction on a reference: its prefix and its operation, if there is a prefix.
    let wide = |prefix: u8, rest: &[u8]| {
        let prefix = prefix | u8::from(is_gc64) << 3;
        [&[prefix][usize::from(prefix == 0x40)..], rest].concat()
    };

    let Layout { thread, cframe, proto, .. } = &layout;
    let expected = [
        vec![0x48, 0x89, 0x65, thread.cframe as u8], // mov [rbp + cframe], rsp
        vec![0x4c, 0x89, 0x7c, 0x24, cframe.previous as u8], // mov [rsp + previous], r15
        wide(0x40, &[0x89, 0x55, thread.base as u8]), // mov [rbp + base], rdx
        wide(0x40, &[0x3b, 0x4d, thread.limit as u8]), // cmp rcx, [rbp + limit]
        wide(0x44, &[0x8b, 0x75, thread.global as u8]), // mov r14, [rbp + global]
        wide(0x40, &[0x8b, 0x6c, 0x24, cframe.thread as u8]), // mov rbp, [rsp + thread]
        wide(0x40, &[0x89, 0x5c, 0x24, cframe.pc as u8]), // mov [rsp + pc], rbx
        // mov r15, [rbx + constants], from just past the first bytecode
        wide(0x44, &[0x8b, 0x7b, proto.constants.wrapping_sub(proto.size + 4) as u8]),
        PROLOGUE.to_vec(),
    ];
    expected.iter().all(|bytes| has(bytes)).then_some(())?;

    // add r14, n
    let dispatch = agreed(operands(code, &wide(0x41, b"\x81\xc6"), b""))?;
    let in_global = |offset: u32| offset.wrapping_add(dispatch);
    let exits = memmem::find(code, EXIT_HANDLER);
    let helpers = memmem::find(code, FIRST_HELPER)?;
    let helpers_end =
        memmem::find(&code[helpers..], PROLOGUE).map_or(code.len(), |at| helpers + at);
    let mut first_header = 89;
    if let Some(exits) = exits {
        // mov dword [r14 + n], ~INTERP
        layout.vm_state = in_global(agreed(operands(code, b"\x41\xc7\x86", &[0xff; 4]))?);
        // mov rcx, [r14 + n]; mov rax, [rcx + rax * size]; mov rax, [rax + code]
        let index = wide(0x40, &[0x8b, 0x04, if is_gc64 { 0xc1 } else { 0x81 }]);
        let after = [&index[..], &[0x48, 0x8b, 0x40, layout.trace_code as u8]].concat();
        layout.traces = in_global(agreed(operands(code, &wide(0x41, b"\x8b\x8e"), &after))?);
        // mov [r14 + n], rdx on the way into a trace, and mov [r14 + n], 0 on the way out
        let cleared: Vec<_> = operands(code, &wide(0x41, b"\xc7\x86"), &[0; 4]).collect();
        let set = operands(code, &wide(0x41, b"\x89\x96"), b"");
        layout.jit_base = in_global(agreed(set.filter(|offset| cleared.contains(offset)))?);
        // cmp ebp, FUNCF; jb
        let mut after_exit = code.get(exits..helpers)?.array_windows();
        first_header = after_exit.find(|bytes| matches!(bytes, [0x83, 0xfd, _, 0x72]))?[2];
    }
    layout.exits = exits.unwrap_or(helpers) as u64;
    (layout.helpers, layout.helpers_end) = (helpers as u64, helpers_end as u64);

    assembly.corrections.push((helpers..helpers_end, Rule::at_entry(Arch::X86_64).inferred()));
    correct_edges(assembly);
    Some(Vm { arch: Arch::X86_64, layout, is_supported: true, dispatch, first_header })
}

/// The unwind entry describes the whole frame, even where it is being built or taken down.
fn correct_edges(Assembly { code, corrections }: &mut Assembly<'_>) {
    let rule = |size, saved: &[(u8, i64)]| {
        let saved = saved.iter().chain(&[(16, -8)]);
        Rule::new(
            Cfa::at(RSP, size),
            saved.map(|&(reg, at)| (reg, Location::SavedAt(Base::Cfa, at))),
        )
    };
    let saved = [(RBP, -16), (RBX, -24), (15, -32), (14, -40)];
    for start in memmem::find_iter(code, PROLOGUE) {
        if start > 0 && code[start - 1] == 0x55 {
            corrections.push((start - 1..start, rule(8, &[])));
        }
        for (part, size) in [(0..1, 16), (1..3, 24), (3..5, 32), (5..9, 40)] {
            corrections.push((start + part.start..start + part.end, rule(size, &saved[..1])));
        }
    }
    for start in memmem::find_iter(code, EPILOGUE) {
        for (part, left) in [(4..6, 4), (6..8, 3), (8..9, 2), (9..10, 1), (10..11, 0)] {
            let size = 8 + 8 * left as i64;
            corrections.push((start + part.start..start + part.end, rule(size, &saved[..left])));
        }
    }
}
