//! Frames that architectures and compilers lay out differently give the same stacks on all.

use unspool_testkit::{PROTECT_BRANCHES, Scratch, is_emulated};

use super::record;

/// A frame that marks each part of `conventions.c`, and the frames from `main` to it.
const PARTS: &[(&str, &str)] = &[
    ("jit_0", "calls_generated jit_0"),
    ("jit_1", "calls_generated jit_1"),
    ("jit_2", "calls_generated jit_2"),
    ("jit_3", "calls_generated jit_3"),
    ("jit_4", "calls_generated jit_4"),
    ("in_generated", "calls_generated jit_* in_generated"),
    ("large", "large"),
    ("brief", "edges brief"),
    ("through_plt", "through_plt"),
    ("through_vdso", "through_vdso"),
    ("handler", "signalled interrupted_leaf * handler"),
    ("on_new_stack", "changes_stack on_segment on_new_stack"),
];

fn all_are_right(compiler: &str) {
    let scratch = Scratch::new();
    scratch.build(&format!("{compiler} -O2 $W/conventions.c -o conventions"));
    let hertz = if is_emulated() { 999 } else { 9999 };
    let samples = record(&scratch, &format!("-F {hertz} ./conventions 150"));
    for (mark, chain) in PARTS {
        samples.assert_chain(mark, &format!("^ _start * main {chain}"));
    }
    // An emulator's timer fires at any instruction. A real processor has some at which it never does.
    let brief = ["brief leaf", "through_plt strlen@plt"].into_iter().filter(|_| is_emulated());
    for inside in brief.chain(["through_vdso clock_gettime* __*"]) {
        assert!(samples.with(inside).total() > 0, "none in `{inside}`: {samples}");
    }
    // A stack that stops short, or skips a frame, may lack its mark.
    let (leaves, all) = (samples.with("leaf"), samples.with("main").complete().total());
    assert_eq!(leaves.with("main edges brief leaf").total(), leaves.total(), "{leaves}");
    assert!(all * 100 >= samples.total() * 95, "{samples}");
}

#[test]
fn gcc_without_frame_pointers_and_with_protected_branches() {
    all_are_right(&format!("gcc -fomit-frame-pointer {PROTECT_BRANCHES}"));
}

#[test]
fn gcc_with_frame_pointers() {
    all_are_right("gcc -fno-omit-frame-pointer");
}

#[test]
fn clang_without_frame_pointers() {
    all_are_right("clang -fomit-frame-pointer");
}

#[test]
fn clang_with_frame_pointers_and_protected_branches() {
    all_are_right(&format!("clang -fno-omit-frame-pointer {PROTECT_BRANCHES}"));
}

#[test]
fn a_jump_to_a_handler_invents_no_callers() {
    let scratch = Scratch::new();
    scratch.build("g++ -O2 $W/throws.cc -o throws");
    let samples = record(&scratch, "-F 4999 ./throws 500");
    let unwinding = samples.complete().with("_Unwind_RaiseException");
    let right = unwinding.with("main catcher middle thrower __cxa_throw _Unwind_RaiseException");
    assert!(unwinding.total() > 200 && right.total() == unwinding.total(), "{unwinding}");
}
