//! The walker on stacks that no sound program has, for both architectures on any machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use unspool_binary::{Elf, ProcessAddress};
use unspool_target::{Backing, Mapping, Memory, Registers};
use unspool_unwind::Reason::{Loop, NoUnwindInfo, UnknownRegister, ZeroReturnAddress};
use unspool_unwind::{
    AddressSpace, CodeAddress, Contents, Cursor, End, Handover, Reading, Reason, Stack, Walker,
    walk,
};

const JIT: u64 = 0x7000_0000;
const SP: u64 = 0x9000_0000;

/// A program of `workloads/rules`, some generated code, and memory that is zero until it is written.
#[derive(Clone)]
struct World {
    elf: Arc<Elf>,
    space: AddressSpace,
    registers: Registers,
    words: BTreeMap<u64, u64>,
}

impl Memory for World {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        // The walker finds the program's code in its file.
        (address.0 >= JIT - 8).then_some(())?;
        for (part, at) in buffer.chunks_mut(8).zip((address.0..).step_by(8)) {
            part.copy_from_slice(&self.words.get(&at).copied().unwrap_or(0).to_le_bytes());
        }
        Some(())
    }
}

impl World {
    fn new(machine: &str) -> Self {
        let module = Arc::new(crate::module(crate::written::build(machine, "").path("program")));
        let elf = module.elf().clone();
        let mut space = AddressSpace::new(elf.arch());
        let code = elf.segments().iter().find(|segment| segment.executable).unwrap();
        let file = Backing::File { path: "program".into(), offset: code.offset, id: None };
        for (start, backing, contents) in [
            (code.address.0, file, Contents::Module(module)),
            (JIT, Backing::Anonymous, Contents::Generated),
        ] {
            let range = ProcessAddress(start)..ProcessAddress(start + (1 << 20));
            let mapping =
                Mapping { range, readable: true, writable: false, executable: true, backing };
            space.map(&mapping, contents, 0);
        }
        let mut registers = Registers { valid: u32::MAX, ..Registers::default() };
        registers.set(elf.arch().stack_pointer(), SP);
        Self { elf, space, registers, words: BTreeMap::new() }
    }

    fn at(&self, label: &str) -> u64 {
        self.elf.find_symbol(label).expect(label).address().0
    }

    fn set(&self, register: u8, value: u64) -> Self {
        let mut world = self.clone();
        world.registers.set(register, value);
        world
    }

    fn put(&self, address: u64, words: &[u64]) -> Self {
        let mut world = self.clone();
        world.words.extend((address..).step_by(8).zip(words.iter().copied()));
        world
    }

    fn registers_at(&self, pc: u64) -> Registers {
        Registers { pc: ProcessAddress(pc), ..self.registers.clone() }
    }

    /// What the walker alone gives, before its steps out of generated code are checked.
    fn stack(&self, pc: u64) -> Stack {
        let cursor = Cursor::new(self.elf.arch(), &self.registers_at(pc));
        Walker { space: &self.space, steps: None, descriptors: None }.resume(Handover {
            cursor: &cursor,
            frames: Vec::new(),
            reading: &mut Reading::default(),
            limit: 100,
            time: 0,
            copy: self,
            live: self,
        })
    }

    /// Whether a snapshot is complete if `code` is generated, and is interrupted `offset` into it.
    fn is_borne_out(&self, code: &[u8], offset: u64) -> bool {
        let word = |part: &[u8]| part.iter().rev().fold(0, |word, &it| word << 8 | u64::from(it));
        let world = self.put(JIT, &code.chunks(8).map(word).collect::<Vec<_>>());
        assert_eq!(world.stack(JIT + offset).end, End::Complete, "the walker must be tempted");
        walk(&world.space, &world.registers_at(JIT + offset), &world).end == End::Complete
    }

    /// How many frames a walk from `pc` gives, and why it is incomplete.
    fn walk(&self, pc: u64) -> (usize, Option<Reason>) {
        let stack = self.stack(pc);
        (
            stack.frames.len(),
            if let End::Incomplete(reason) = stack.end { Some(reason) } else { None },
        )
    }
}

const RCX: u8 = 2;
const RBX: u8 = 3;
const RBP: u8 = 6;
const RSP: u8 = 7;

#[test]
fn a_caller_gets_only_the_registers_that_calls_keep() {
    let x86 = World::new("x86_64");
    let world = x86.put(SP + 64, &[x86.at("in_root")]).set(RBX, SP + 64).set(RCX, SP + 64);
    let from = |caller| world.put(SP, &[x86.at(caller)]);
    assert_eq!(from("needs_rbx").walk(x86.at("callee")), (3, None));
    assert_eq!(from("needs_rcx").walk(x86.at("callee")), (2, Some(UnknownRegister)));
    assert_eq!(from("needs_rbx").set(RBX, 0).set(12, SP + 64).walk(x86.at("swaps")), (3, None));
    assert_eq!(from("needs_r12").walk(x86.at("swaps")), (3, None));
}

#[test]
fn a_cfa_can_be_in_a_table_and_a_stack_pointer_in_a_slot() {
    let x86 = World::new("x86_64");
    let world = x86.put(SP + 0x100, &[x86.at("in_root")]);
    assert_eq!(world.set(RBX, 3).put(SP + 32, &[SP + 0x100]).walk(x86.at("indexed")), (2, None));
    let switched = world.put(SP, &[x86.at("after_indirect_call"), SP + 0xf8]);
    assert_eq!(switched.walk(x86.at("changes_stack")), (3, None));
    assert_eq!(switched.stack(x86.at("changes_stack")).frames[1].sp().unwrap().0, SP + 0xf8);
}

#[test]
fn an_interrupted_caller_can_be_at_its_first_instruction() {
    let x86 = World::new("x86_64");
    let world = x86.put(SP, &[x86.at("callee"), x86.at("in_root")]);
    assert_eq!(world.walk(x86.at("resumes")), (3, None));
    let saved = x86.put(SP + 160, &[SP + 0x400, x86.at("callee")]);
    let world = saved.put(SP + 0x400, &[x86.at("in_root")]);
    assert_eq!(world.walk(x86.at("returns_from_signal")), (3, None));
}

#[test]
fn a_signal_frame_follows_no_call_and_holds_every_register() {
    let x86 = World::new("x86_64");
    let (trampoline, saved) = (x86.at("returns_from_signal"), SP + 8);
    let world = x86.put(SP, &[trampoline]).put(saved + 128, &[SP + 0x400]);
    let world = world.put(saved + 160, &[SP + 0x300, x86.at("needs_rbx") - 2]);
    let stack = world.put(SP + 0x400, &[x86.at("in_root")]).stack(x86.at("callee"));
    assert_eq!((stack.frames.len(), stack.end), (4, End::Complete));
    assert_eq!(stack.frames[1].address(), CodeAddress::Instruction(ProcessAddress(trampoline)));
}

#[test]
fn an_inferred_rule_has_to_lead_to_a_call() {
    let x86 = World::new("x86_64");
    let from =
        |caller| x86.put(SP, &[x86.at(caller), 0, x86.at("in_root")]).walk(x86.at("undescribed"));
    assert_eq!(
        (from("after_direct_call"), from("after_no_call")),
        ((3, None), (1, Some(NoUnwindInfo)))
    );
}

#[test]
fn a_frame_pointer_is_followed_only_where_it_can_be_one() {
    let x86 = World::new("x86_64");
    let chain = |fp, caller| x86.set(RBP, fp).put(fp, &[0, x86.at(caller), 0, x86.at("in_root")]);
    assert_eq!(chain(SP + 32, "after_indirect_call").walk(JIT), (3, None));
    for fp in [SP + 36, SP - 64, SP + (32 << 20)] {
        assert_eq!(chain(fp, "after_indirect_call").walk(JIT), (1, Some(NoUnwindInfo)), "{fp:x}");
    }
    for caller in ["after_no_call", "after_direct_call"] {
        assert_eq!(chain(SP + 32, caller).walk(JIT), (1, Some(NoUnwindInfo)), "{caller}");
    }
    // Code that is about to `leave` has a frame, so it came by a tail call.
    assert_eq!(chain(SP + 32, "after_direct_call").put(JIT, &[0xc9]).walk(JIT), (3, None));
    let aligned = chain(SP + 32, "after_indirect_call").put(SP, &[x86.at("in_root"); 2]);
    assert_eq!(aligned.walk(JIT), (3, None));
    let frameless = aligned.set(RSP, SP + 8);
    assert_eq!(frameless.walk(JIT), (1, Some(NoUnwindInfo)));
    // The address after one of its own calls is only left over.
    let stale = frameless.put(SP + 8, &[JIT + 0x100]).put(JIT + 0xf8, &[0xd0ff << 48]);
    assert_eq!(stale.walk(JIT), (3, None));
}

#[test]
fn a_step_out_of_generated_code_counts_only_if_its_instructions_bear_it_out() {
    let x86 = World::new("x86_64");
    let record = [0, x86.at("after_indirect_call"), 0, x86.at("in_root")];
    let world = x86.set(RBP, SP + 32).put(SP + 32, &record);
    for (code, offset, is_right) in [
        // nop; leave; ret
        (&b"\x90\xc9\xc3"[..], 0, true),
        // add rsp, 32; pop rbp; ret. With 16, the frame pointer is some caller's.
        (b"\x48\x83\xc4\x20\x5d\xc3", 0, true),
        (b"\x48\x83\xc4\x10\x5d\xc3", 0, false),
        // An endless loop after push rbp; mov rbp, rsp. Then after the push alone, and with rbp reused.
        (b"\x55\x48\x89\xe5\x90\x90\x90\x90\xeb\xfe", 8, true),
        (b"\x55\x90\x90\x90\x90\x90\x90\x90\xeb\xfe", 8, false),
        (b"\x55\x48\x89\xe5\x48\x89\xc5\x90\xeb\xfe", 8, false),
        // The prologue is that of the function before.
        (b"\x55\x48\x89\xe5\x5d\xc3\x90\x90\xeb\xfe", 8, false),
    ] {
        assert_eq!(world.is_borne_out(code, offset), is_right, "{code:x?}");
    }
}

#[test]
fn a_frame_pointer_says_nothing_of_other_registers() {
    let x86 = World::new("x86_64");
    let world = x86.set(RBP, SP).set(RBX, SP + 64).put(SP + 64, &[x86.at("in_root")]);
    assert_eq!(world.put(SP, &[0, x86.at("needs_rbx")]).walk(JIT), (2, Some(UnknownRegister)));
}

#[test]
fn a_loop_is_found_however_late_it_starts() {
    let x86 = World::new("x86_64");
    let callers = [x86.at("after_indirect_call"); 19];
    let world = x86.put(SP, &callers).put(SP + 160, &[x86.at("needs_rbx")]).set(RBX, SP + 80);
    let (frames, reason) = world.walk(x86.at("callee"));
    assert!(reason == Some(Loop) && frames < 40, "{reason:?} after {frames}");
}

const FP: u8 = 29;
const LR: u8 = 30;

#[test]
fn a_link_register_serves_once_and_loses_its_signature() {
    let mut arm = World::new("aarch64");
    assert_eq!(arm.set(LR, arm.at("in_leaf")).walk(arm.at("leaf")), (2, Some(UnknownRegister)));
    arm.registers.pointer_auth_mask = 0x7f << 48;
    assert_eq!(arm.set(LR, arm.at("in_root") | 0x35 << 48).walk(arm.at("leaf")), (2, None));
}

#[test]
fn a_context_ends_where_makecontext_has_it_return() {
    let arm = World::new("aarch64");
    assert_eq!(arm.set(LR, arm.at("ends_context")).walk(arm.at("leaf")), (2, None));
}

#[test]
fn an_epilogue_of_generated_code_may_not_have_restored_other_registers() {
    let arm = World::new("aarch64");
    let world = arm.set(LR, arm.at("needs_x19")).set(19, SP).put(SP, &[arm.at("in_root")]);
    assert_eq!(world.walk(arm.at("leaf")), (3, None));
    assert_eq!(world.put(JIT, &[0xd65f_03c0]).walk(JIT), (2, Some(UnknownRegister)));
}

#[test]
fn a_zero_link_register_is_a_root_only_at_the_programs_arguments() {
    let (arm, text) = (World::new("aarch64"), SP + 0x200);
    assert_eq!(arm.put(SP, &[2, text, text + 9, 0]).walk(arm.at("leaf")), (1, None));
    for stack in [&[0, text][..], &[2, SP - 64, text, 0], &[2, text, text, 7], &[1 << 40, text]] {
        assert_eq!(arm.put(SP, stack).walk(arm.at("leaf")), (1, Some(ZeroReturnAddress)));
    }
    let x86 = World::new("x86_64");
    let world = x86.put(SP, &[0, 1, text, 0]);
    assert_eq!(world.walk(x86.at("callee")), (1, Some(ZeroReturnAddress)));
}

#[test]
fn above_generated_code_the_stack_pointer_comes_from_a_record_or_a_prologue() {
    let arm = World::new("aarch64");
    let called_by = |caller: &str| {
        let link = arm.at(&format!("{caller}_returns"));
        // The generated frame has 48 bytes, and its caller's record is 80 above that.
        let world = arm.set(FP, SP).set(LR, link).put(SP, &[SP + 128, link]);
        world.put(SP + 128, &[0, arm.at("in_root")])
    };
    assert_eq!(called_by("at_top").walk(JIT + 8), (3, None));
    assert_eq!(called_by("elsewhere").walk(JIT + 8), (2, Some(UnknownRegister)));
    // stp x29, x30, [sp, #-48]!; mov x29, sp
    assert_eq!(called_by("elsewhere").put(JIT, &[0x9100_03fd_a9bd_7bfd]).walk(JIT + 8), (3, None));
}

#[test]
fn at_the_edges_of_generated_code_the_link_register_holds_only_outside_its_frame() {
    let arm = World::new("aarch64");
    let (link, push, point) = (arm.at("elsewhere_returns"), 0xa9bd_7bfd, 0x9100_03fd);
    let world = arm.put(SP, &[0, link]).put(SP + 128, &[0, arm.at("in_root")]);
    let with_code =
        |words: [u64; 4]| world.put(JIT, &[words[0] | words[1] << 32, words[2] | words[3] << 32]);
    assert_eq!(with_code([push, point, 0, 0]).set(LR, link).walk(JIT + 4), (3, None));
    // ldp x29, x30, [sp], #48; ret
    let leaving = with_code([push, point, 0xa8c3_7bfd, 0xd65f_03c0]).set(FP, SP).set(LR, JIT + 8);
    assert_eq!(leaving.walk(JIT + 8), (3, None));
    let without_push = with_code([0, point, 0, 0]).set(FP, SP).set(LR, link);
    assert_eq!(without_push.walk(JIT + 8), (2, Some(UnknownRegister)));
}
