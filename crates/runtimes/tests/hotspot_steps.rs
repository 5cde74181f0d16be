//! Samples seldom land in HotSpot's prologues, adapters and stubs, so each instruction is visited.

use std::collections::BTreeMap;

use unspool_profile::Kind;
use unspool_runtimes::TargetFiles;
use unspool_target::{Memory, PageCache, Target, traced_registers};
use unspool_testkit::{Scratch, Tracee, java};
use unspool_unwind::{End, Stack};

/// `Steps.java` goes round its chain once for each of three classes, and then repeats itself.
const ROUNDS: usize = 4;
const LINKS: usize = 9;
const SIGTRAP: i32 = 5;
const TIERS: &str = "-Xbatch -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Steps*::* \
                     -XX:CompileCommand=exclude,Steps*::i* -XX:CompileCommand=exclude,Steps::main";

/// The numbers of the chain's methods on `stack`, innermost first. `main` is zero.
fn links(stack: &Stack) -> Vec<usize> {
    let java = stack.scripts.iter().map(|(_, script)| script).filter(|it| it.kind == Kind::Java);
    let own = java.filter_map(|it| it.function.strip_prefix("Steps")?.rsplit('.').next());
    own.map(|name| name[1..].parse().unwrap_or(0)).collect()
}

fn follow(options: &str) {
    let scratch = Scratch::new();
    scratch.build("javac -J-XX:TieredStopAtLevel=1 --release 8 -d . $W/java/Steps.java");
    let running = scratch.start(&format!("{} {TIERS} {options} Steps", java()));
    // The launcher's first thread is the one that runs `main`.
    let threads = scratch.run(&format!("ls -U /proc/{}/task", running.pid()));
    let tracee = Tracee::attach(threads.lines().nth(1).unwrap().parse().unwrap());
    let target = Target::from_process(running.pid(), Default::default()).unwrap();
    let mut process = unspool_runtimes::Process::new(TargetFiles::default().space_of(&target));

    let (mut steps, mut rounds, mut signal, mut depth) = (0, 0, 0, None);
    let (mut wrong, mut incomplete) = (BTreeMap::new(), BTreeMap::new());
    while rounds <= ROUNDS {
        let (registers, memory) =
            (traced_registers(tracee.pid()).unwrap(), PageCache::new(&target));
        let stack = process.walk(&registers, &memory);
        let found = links(&stack);
        let describe = || {
            let names = stack.scripts.iter().take(2).map(|(_, script)| &script.function);
            format!("{:?} {found:?} {:?} after {depth:?}", stack.end, names.collect::<Vec<_>>())
        };
        // No method is skipped or repeated, and one instruction makes or ends at most one call.
        let is_chain = found.array_windows().all(|[callee, caller]| *callee == caller + 1);
        let is_near = found.first().zip(depth).is_none_or(|(now, last)| now.abs_diff(last) <= 1);
        if !is_chain || !is_near || stack.end == End::Complete && found.last() != Some(&0) {
            wrong.insert(registers.pc, describe());
        } else if stack.end != End::Complete {
            incomplete.entry(describe()).or_insert((registers.pc, 0)).1 += 1;
        }
        rounds += usize::from(found.first() == Some(&LINKS) && depth == Some(LINKS - 1));
        depth = found.first().copied().filter(|_| stack.end == End::Complete);
        steps += 1;
        assert!(steps < 200_000, "it makes no progress");
        let code = memory.read_u32(registers.pc).unwrap();
        if signal == 0 && Tracee::is_store_exclusive(code) {
            tracee.store_exclusive(code);
        } else {
            signal = Some(tracee.step(signal).unwrap()).filter(|&it| it != SIGTRAP).unwrap_or(0);
        }
    }
    let cut: usize = incomplete.values().map(|(_, count)| count).sum();
    let places: Vec<_> = incomplete.iter().map(|place| format!("{place:x?}")).collect();
    println!("{cut} of {steps} steps are incomplete:\n{}", places.join("\n"));
    assert!(wrong.is_empty(), "{options}: {wrong:#x?}");
    assert!(cut * 100 <= steps, "{options}");
}

#[test]
fn between_the_interpreter_and_c1() {
    follow("-XX:TieredStopAtLevel=3 -XX:+UseG1GC");
}

#[test]
fn between_the_interpreter_and_c2() {
    follow("-XX:-TieredCompilation -XX:+UseSerialGC");
}
