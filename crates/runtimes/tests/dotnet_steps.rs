//! Samples seldom land in .NET's prologues, epilogues and stubs, so each instruction is visited.

use std::collections::BTreeSet;

use unspool_runtimes::{Process, TargetFiles};
use unspool_target::{Memory, PageCache, Target, traced_registers};
use unspool_testkit::{Scratch, Tracee, dotnet};
use unspool_unwind::{End, Stack};

const LINKS: usize = 12;
/// Its interface has three implementations.
const ROUNDS: usize = 3;

/// The numbers of the chain's methods on `stack`, innermost first.
fn links(stack: &Stack) -> Vec<usize> {
    stack.scripts.iter().flat_map(|(_, it)| it.function.rsplit_once(".f")?.1.parse().ok()).collect()
}

fn follow(settings: &str) {
    let scratch = Scratch::new();
    scratch.build_dotnet("Steps");
    scratch.run("mkfifo go");
    let running = scratch.start(&format!("env {settings} {} Steps.dll", dotnet()));
    running.until_asleep();
    let tracee = Tracee::attach(running.pid());
    let target = Target::from_process(running.pid(), Default::default()).unwrap();
    let mut process = Process::new(TargetFiles::default().space_of(&target));
    scratch.write("go", "!");

    // The depth after each step that changes it.
    let (mut depths, mut steps, mut cut, mut names) = (vec![0], 0, Vec::new(), BTreeSet::new());
    while depths.len() <= 2 * LINKS * ROUNDS {
        let (registers, memory) =
            (traced_registers(tracee.pid()).unwrap(), PageCache::new(&target));
        let stack = process.walk(&registers, &memory);
        let (found, pc) = (links(&stack), registers.pc);
        let innermost = stack.scripts.first().map(|(_, script)| script.function.clone());
        if stack.end != End::Complete {
            cut.push((pc, stack.end, innermost.clone()));
        } else if depths.last() != found.first() {
            depths.extend(found.first());
        }
        let is_chain = found.array_windows().all(|[callee, caller]| *callee == caller + 1);
        let has_root = found.last() == Some(&0) || stack.end != End::Complete;
        assert!(is_chain && has_root, "{pc} in {innermost:?}: {found:?}");
        names.extend(innermost);
        steps += 1;
        assert!(steps < 50_000, "it makes no progress");
        match memory.read_u32(pc).unwrap() {
            code if Tracee::is_store_exclusive(code) => tracee.store_exclusive(code),
            _ => drop(tracee.step(0).unwrap()),
        }
    }
    println!("{} of {steps} steps are incomplete: {cut:#x?}\n{names:?}", cut.len());
    // A frame that went missing for an instruction would show as a further call.
    let round = (1..=LINKS).chain((0..LINKS).rev());
    assert_eq!(depths[1..], round.collect::<Vec<_>>().repeat(ROUNDS));
    assert!(cut.len() * 100 <= steps && names.contains("[stub]"));
}

#[test]
fn each_instruction_of_the_first_tier_and_of_ready_to_run_code() {
    follow("DOTNET_TC_BackgroundWorkerTimeoutMs=0 DOTNET_TC_CallCounting=0");
}

#[test]
fn each_instruction_of_optimized_code() {
    follow("DOTNET_TieredCompilation=0");
}
