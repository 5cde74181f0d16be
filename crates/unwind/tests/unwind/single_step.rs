//! Checks the whole stack at every instruction, against a shadow stack kept by watching each call
//! and return.

use std::collections::BTreeSet;
use std::process::Command;

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::{LiveMemory, Memory, Process, Registers, traced_registers};
use unspool_testkit::{PROTECT_BRANCHES, Scratch, Tracee};
use unspool_unwind::{AddressSpace, End, Stack, walk};

use crate::modules::Modules;

#[derive(PartialEq)]
enum Kind {
    Call,
    Return,
    SystemCall,
    StoreExclusive(u32),
    Other,
}

fn kind(code: [u8; 4]) -> Kind {
    let word = u32::from_le_bytes(code);
    match (Arch::HOST, code) {
        (Arch::X86_64, [0xe8, ..] | [0x67, 0xe8, ..]) => Kind::Call,
        (Arch::X86_64, [0xff, mode, ..] | [0x41, 0xff, mode, _]) if mode >> 3 & 7 == 2 => {
            Kind::Call
        }
        (Arch::X86_64, [0xc3, ..] | [0xf2 | 0xf3, 0xc3, ..]) => Kind::Return,
        (Arch::X86_64, [0x0f, 0x05, ..]) => Kind::SystemCall,
        (Arch::Arm64, _) if word >> 26 == 0x25 || word & 0xffff_fc1f == 0xd63f_0000 => Kind::Call,
        (Arch::Arm64, _) if word >> 16 == 0xd65f => Kind::Return,
        (Arch::Arm64, _) if word == 0xd400_0001 => Kind::SystemCall,
        _ if Tracee::is_store_exclusive(word) => Kind::StoreExclusive(word),
        _ => Kind::Other,
    }
}

struct Checker {
    process: Process,
    memory: LiveMemory,
    modules: Modules,
    space: AddressSpace,
    /// The callers, outermost first.
    shadow: Vec<ProcessAddress>,
    steps: usize,
    incomplete: Vec<String>,
    wrong: BTreeSet<String>,
}

impl Checker {
    fn read_mappings(&mut self) {
        self.space = self.modules.space_of(self.process);
    }

    fn registers(&self) -> Registers {
        traced_registers(self.process.pid).unwrap()
    }

    /// Where the function that has just been entered will return to.
    fn return_address(&self, registers: &Registers) -> ProcessAddress {
        ProcessAddress(match Arch::HOST {
            Arch::X86_64 => self.memory.read_u64(ProcessAddress(registers.general[7])).unwrap(),
            Arch::Arm64 => registers.general[30],
        })
    }

    fn check(&mut self, registers: &Registers) {
        let Stack { frames, end, .. } = walk(&self.space, registers, &self.memory);
        let found: Vec<_> = frames.iter().map(|frame| frame.address().raw()).collect();
        let truth: Vec<_> =
            [registers.pc].into_iter().chain(self.shadow.iter().rev().copied()).collect();
        let describe = || {
            let last = found.iter().zip(&truth).take_while(|(a, b)| a == b).last();
            let last = *last.map_or(&registers.pc, |pair| pair.0);
            let place = self.space.region(last).and_then(|region| region.in_module(last));
            format!("{end:?} after {place:?}, {} frames of {}", found.len(), truth.len())
        };
        assert!(self.steps < 500_000, "it makes no progress: {}", describe());
        if !truth.starts_with(&found) || end == End::Complete && found != truth {
            self.wrong.insert(describe());
        } else if end != End::Complete {
            self.incomplete.push(describe());
        }
    }

    fn follow(&mut self, tracee: &Tracee) {
        let (mut registers, mut signal) = (self.registers(), 0);
        let mut trampoline_depth = None;
        let entry = tracee.entry();
        loop {
            // musl's loader drops its frames, and jumps there.
            if registers.pc.0 == entry {
                self.shadow.clear();
            }
            self.steps += 1;
            self.check(&registers);
            let kind = kind(self.memory.read_u32(registers.pc).unwrap().to_le_bytes());
            if let (Kind::StoreExclusive(code), 0) = (&kind, signal) {
                tracee.store_exclusive(*code);
                registers = self.registers();
                continue;
            }
            let Some(stop) = tracee.step(signal) else { return };
            let before = std::mem::replace(&mut registers, self.registers());
            match kind {
                _ if signal != 0 => {
                    self.shadow.push(before.pc);
                    trampoline_depth = Some(self.shadow.len());
                    self.shadow.push(self.return_address(&registers));
                }
                // A signal has come first, or arm64 has stopped twice after a system call.
                _ if (registers.pc, registers.general) == (before.pc, before.general) => {}
                Kind::Call => self.shadow.push(self.return_address(&registers)),
                Kind::Return => assert_eq!(self.shadow.pop(), Some(registers.pc)),
                Kind::SystemCall if trampoline_depth == Some(self.shadow.len()) => {
                    trampoline_depth = None;
                    assert_eq!(self.shadow.pop(), Some(registers.pc));
                }
                Kind::SystemCall => self.read_mappings(),
                Kind::StoreExclusive(_) | Kind::Other => {}
            }
            signal = if stop == libc::SIGUSR1 { stop } else { 0 };
        }
    }
}

/// Builds the program, and steps through it. No stack may be wrong. Returns the places where one
/// was incomplete, and the number of steps.
fn step_through(compiler: &str, from_main: bool) -> (Vec<String>, usize) {
    let scratch = Scratch::new();
    scratch.build(&format!("{compiler} $W/steps.c -o steps"));
    let mut command = Command::new(scratch.path("steps"));
    command.env_clear().args(from_main.then_some("skip"));
    let tracee = Tracee::start(command);
    let process = Process::new(tracee.pid());
    let mut checker = Checker {
        process,
        memory: process.memory().unwrap(),
        modules: Modules::default(),
        space: AddressSpace::new(Arch::HOST),
        shadow: Vec::new(),
        steps: 0,
        incomplete: Vec::new(),
        wrong: BTreeSet::new(),
    };
    if from_main {
        assert_eq!(tracee.run(), Some(libc::SIGUSR2));
    }
    checker.read_mappings();
    let start = walk(&checker.space, &checker.registers(), &checker.memory);
    checker.shadow = start.frames[1..].iter().rev().map(|frame| frame.address().raw()).collect();
    checker.follow(&tracee);
    assert!(checker.steps > 1000, "{compiler}: only {} steps", checker.steps);
    assert!(checker.wrong.is_empty(), "{compiler}: wrong frames: {:#?}", checker.wrong);
    (checker.incomplete, checker.steps)
}

fn always_complete(compiler: &str, from_main: bool) {
    let incomplete: BTreeSet<_> = step_through(compiler, from_main).0.into_iter().collect();
    assert!(incomplete.is_empty(), "{compiler}: {incomplete:#?}");
}

#[test]
fn gcc_at_each_level() {
    for flags in ["-O0", "-O1 -no-pie", "-O2 -fomit-frame-pointer", "-Os -fstack-clash-protection"]
    {
        always_complete(&format!("gcc {flags}"), true);
    }
}

#[test]
fn clang_at_each_level() {
    for flags in ["-O0", "-O2 -fomit-frame-pointer -fuse-ld=lld", "-O3 -fno-omit-frame-pointer"] {
        always_complete(&format!("clang -fasynchronous-unwind-tables {flags}"), true);
    }
}

#[test]
fn with_protected_branches() {
    for compiler in ["gcc", "clang"] {
        always_complete(&format!("{compiler} -O2 {PROTECT_BRANCHES}"), true);
    }
}

#[test]
fn from_the_loaders_first_instruction() {
    always_complete("gcc -O2", false);
}

#[test]
fn through_libffi() {
    let library = format!("$SYSROOT/usr/lib/{}-linux-gnu/libffi.so", std::env::consts::ARCH);
    let link = "-Wl,--no-as-needed,--allow-shlib-undefined";
    always_complete(&format!("gcc -O2 -DWITH_FFI {link} {library}"), true);
}

#[test]
fn with_only_debug_frame() {
    always_complete("gcc -O2 -g -gz -fno-asynchronous-unwind-tables -fno-unwind-tables", true);
}

fn nearly_always_complete(compiler: &str, from_main: bool) {
    let bare = "-s -fno-asynchronous-unwind-tables -fno-unwind-tables";
    let (incomplete, steps) = step_through(&format!("{compiler} {bare}"), from_main);
    let (count, places) = (incomplete.len(), incomplete.iter().collect::<BTreeSet<_>>());
    assert!(count * 20 < steps, "{compiler}: {count} of {steps}: {places:#?}");
}

#[test]
fn code_without_unwind_information_is_never_wrong_and_nearly_always_complete() {
    for compiler in ["gcc -O0", "gcc -Os", "clang -O2"] {
        nearly_always_complete(compiler, true);
    }
}

#[test]
fn musl_from_its_first_instruction() {
    for compiler in ["musl-gcc -O2", "musl-gcc -static -O2"] {
        nearly_always_complete(compiler, false);
    }
}

#[test]
fn a_new_thread_has_none_of_its_parents_callers() {
    for compiler in ["gcc", "musl-gcc -static"] {
        let scratch = Scratch::new();
        scratch.build(&format!("{compiler} -O2 -pthread -DNO_DLOPEN $W/shapes.c -o shapes"));
        let mut command = Command::new(scratch.path("shapes"));
        command.args(["orphan", "1"]);
        let parent = Tracee::start(command);
        let thread = parent.run_to_new_thread();
        let process = Process::new(parent.pid());
        let (space, memory) = (Modules::default().space_of(process), process.memory().unwrap());
        let depth = |tracee: &Tracee| {
            let stack = walk(&space, &traced_registers(tracee.pid()).unwrap(), &memory);
            assert_eq!(stack.end, End::Complete, "{compiler}: {:x?}", stack.frames);
            stack.frames.len()
        };
        assert!(depth(&parent) > 4, "{compiler}");
        // It calls its first function no sooner than this.
        for _ in 0..3 {
            assert_eq!(depth(&thread), 1, "{compiler}");
            thread.step(0);
        }
    }
}
