//! Samples seldom land in V8's prologues, epilogues and stubs, so each instruction is visited.

use unspool_runtimes::{Process, TargetFiles};
use unspool_target::{PageCache, Target, traced_registers};
use unspool_testkit::{Scratch, Tracee, node};
use unspool_unwind::{End, Stack};

const LINKS: usize = 12;
const FLAGS: &str = "--allow-natives-syntax --single-threaded --maglev --no-turbo-inlining \
                     --no-maglev-inlining --baseline-batch-compilation-threshold=1000000000";

/// The numbers of the chain's functions on `stack`, innermost first.
fn links(stack: &Stack) -> Vec<usize> {
    stack.scripts.iter().flat_map(|(_, it)| it.function.strip_prefix('f')?.parse().ok()).collect()
}

/// `tiers` has the first letter of each function's: Ignition, Sparkplug, Maglev or TurboFan.
fn follow(tiers: &str) {
    let scratch = Scratch::new();
    scratch.run("mkfifo go");
    let running = scratch.start(&format!("{} {FLAGS} $W/node/steps.js {tiers}", node().display()));
    running.until_asleep();
    let tracee = Tracee::attach(running.pid());
    let target = Target::from_process(running.pid(), Default::default()).unwrap();
    let mut process = Process::new(TargetFiles::default().space_of(&target));
    scratch.write("go", "!");

    // The depth after each step that changes it, for two rounds.
    let (mut depths, mut steps, mut cut) = (vec![0], 0, Vec::new());
    while depths.len() <= 4 * LINKS {
        let registers = traced_registers(tracee.pid()).unwrap();
        let stack = process.walk(&registers, &PageCache::new(&target));
        let (found, pc) = (links(&stack), registers.pc);
        if stack.end != End::Complete {
            cut.push((pc, stack.end, depths.len()));
        } else if depths.last() != found.first() {
            depths.extend(found.first());
        }
        let is_chain = found.array_windows().all(|[callee, caller]| *callee == caller + 1);
        assert!(
            is_chain && (found.last() == Some(&0) || stack.end != End::Complete),
            "{pc}: {found:?}"
        );
        steps += 1;
        assert!(steps < 50_000, "it makes no progress");
        tracee.step(0).unwrap();
    }
    println!("{} of {steps} steps are incomplete: {cut:x?}", cut.len());
    // A frame that went missing for an instruction would show as a further call.
    let round = || (1..=LINKS).chain((0..LINKS).rev());
    assert_eq!(depths[1..], round().chain(round()).collect::<Vec<_>>());
    assert!(cut.len() * 100 <= steps, "{cut:x?}");
}

#[test]
fn each_instruction_between_the_tiers() {
    follow("isimitsmstmt");
}

#[test]
fn each_instruction_in_another_order() {
    follow("ttmmssiitmsi");
}
