//! Unwind information that was written for its difficulties, for both architectures on any machine.

use std::ffi::CStr;

use unspool_binary::{Elf, ElfAddress};
use unspool_testkit::Scratch;
use unspool_unwind::Rule;

/// Builds `program` from the workload for `machine`.
pub fn build(machine: &str, flags: &str) -> Scratch {
    let scratch = Scratch::new();
    let compiler = format!("clang --target={machine}-linux-gnu -fuse-ld=lld -nostdlib -static");
    scratch.build(&format!("{compiler} {flags} $W/rules/{machine}.S -o program"));
    scratch
}

/// Compares the rules of `file` with those that the source of `program` expects.
#[track_caller]
fn check(scratch: &Scratch, file: &str) {
    let (program, module) =
        (Elf::open(scratch.path("program")).unwrap(), crate::module(scratch.path(file)));
    let list = program.section(".expected").unwrap().data;
    let (mut rest, mut wrong, mut count) = (&list[..], Vec::new(), 0);
    while let Some((address, text)) = rest.split_first_chunk() {
        let address = ElfAddress(u64::from_le_bytes(*address));
        let expected = CStr::from_bytes_until_nul(text).unwrap().to_str().unwrap();
        let found = module.described_rule(address).map_or("none".into(), |it| format!("{it:?}"));
        if found != expected {
            wrong.push(format!("{:#x} has `{found}` for `{expected}`", address.0));
        }
        (rest, count) = (&text[expected.len() + 1..], count + 1);
    }
    assert!(wrong.is_empty() && count > 20, "{file}: {wrong:#?}");
}

const MACHINES: [&str; 2] = ["x86_64", "aarch64"];

#[test]
fn with_the_linkers_index() {
    MACHINES.iter().for_each(|machine| check(&build(machine, "-Wl,--eh-frame-hdr"), "program"));
}

#[test]
fn without_an_index_and_then_without_sections() {
    for machine in MACHINES {
        let scratch = build(machine, "-Wl,--no-eh-frame-hdr");
        check(&scratch, "program");
        scratch.build("llvm-objcopy --strip-sections program bare");
        check(&scratch, "bare");
    }
}

#[test]
fn a_librarys_entry_is_a_root_only_if_it_says_so() {
    for (entry, is_root) in [("_start", true), ("at_top", false)] {
        let module =
            crate::module(build("aarch64", &format!("-shared -e {entry}")).path("program"));
        let rule = module.described_rule(module.elf().entry()).unwrap();
        assert_eq!(rule == Rule::ROOT, is_root, "{entry}");
    }
}

#[test]
fn a_loaders_entry_without_rules_is_a_root_past_its_loops() {
    let scratch = Scratch::new();
    scratch.write("start.s", ".globl _start; _start: bl f; 1: cbnz x5, 1b; bl f; br x21; f: ret");
    scratch.build("clang --target=aarch64-linux-gnu -fuse-ld=lld -nostdlib -shared -e _start start.s -o loader");
    let module = crate::module(scratch.path("loader"));
    let rule = module.rule(module.elf().entry().plus(11), true);
    assert_eq!(format!("{rule:?}"), "Complete");
}
