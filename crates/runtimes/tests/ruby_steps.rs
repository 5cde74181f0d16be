//! Samples seldom land in the middle of a call, a return or a switch, so each instruction is visited.

use unspool_runtimes::{Process, TargetFiles};
use unspool_target::{PageCache, Target, traced_registers};
use unspool_testkit::{Backtraces, Scratch, Tracee, ruby};
use unspool_unwind::{End, Script, Stack};

/// Ruby's frames, root first, without the methods in C at the end. The innermost has no line.
fn calls(stack: &Stack) -> Vec<String> {
    let scripts = stack.scripts.iter().map(|(_, it)| it).skip_while(|it| it.file.is_none());
    let shown = |(index, Script { function, file, line, .. }): (usize, &Script)| match file {
        Some(file) if index > 0 => format!("{function} ({file}:{})", line.unwrap_or(0)),
        _ => function.to_string(),
    };
    scripts.enumerate().map(shown).collect::<Vec<_>>().into_iter().rev().collect()
}

fn follow(flags: &str) {
    let scratch = Scratch::new();
    scratch.run("mkfifo go");
    let program = format!("{} --disable-gems {flags} $W/ruby/steps.rb", ruby().display());
    let running = scratch.start(&program);
    running.until_asleep();
    let (tracee, told) = (Tracee::attach(running.pid()), Backtraces::read(&scratch));
    let target = Target::from_process(running.pid(), Default::default()).unwrap();
    let mut process = Process::new(TargetFiles::default().space_of(&target));
    scratch.write("go", "!");

    let (mut rounds, mut last, mut steps, mut cut) = (0, Vec::new(), 0, Vec::new());
    let mut seen = vec![false; told.all.len()];
    while rounds < 3 {
        let registers = traced_registers(tracee.pid()).unwrap();
        let stack = process.walk(&registers, &PageCache::new(&target));
        let (calls, pc) = (calls(&stack), registers.pc);
        if stack.end == End::Complete {
            let is_known = told.all.iter().any(|backtrace| told.start(&calls, backtrace));
            assert!(is_known && !calls.is_empty(), "{pc}: {calls:#?}");
            for (backtrace, seen) in told.all.iter().zip(&mut seen) {
                *seen |= backtrace.len() == calls.len() && told.start(&calls, backtrace);
            }
            rounds += usize::from(last == ["<main>"] && calls.len() == 2);
            last = calls;
        } else {
            cut.push((pc, stack.end));
        }
        steps += 1;
        assert!(steps < 200_000, "it makes no progress");
        tracee.step(0).unwrap();
    }
    println!("{} of {steps} steps are incomplete", cut.len());
    assert!(seen.iter().all(|seen| *seen), "{seen:?} of {:#?}", told.all);
    assert!(cut.len() * 50 <= steps, "{} of {steps}: {cut:x?}", cut.len());
}

#[test]
fn each_instruction_in_ruby() {
    follow("");
}

#[test]
fn each_instruction_in_ruby_with_yjit() {
    follow("--yjit --yjit-call-threshold=1");
}
