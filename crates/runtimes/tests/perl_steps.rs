//! Samples seldom land where Perl has half pushed or half popped a context, so each instruction is
//! visited.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};

use unspool_binary::ProcessAddress;
use unspool_runtimes::{Process, TargetFiles};
use unspool_target::{Memory, PageCache, Target, traced_registers};
use unspool_testkit::{Scratch, Tracee, fuzz_factor, perl};
use unspool_unwind::{End, Reason, Stack, mix};

/// The Perl frames of `stack`, root first, as the workload writes them. One without a place has
/// only its name.
fn calls(stack: &Stack) -> Vec<String> {
    let shown = stack.scripts.iter().rev().map(|(_, it)| match it.file.as_ref().zip(it.line) {
        Some((file, line)) => format!("{} ({file}:{line})", it.function),
        None => it.function.to_string(),
    });
    shown.collect()
}

#[test]
fn perls_frames_are_right_at_each_instruction() {
    let scratch = Scratch::new();
    scratch.run("mkfifo go");
    let running = scratch.start(&format!("{} $W/perl/steps.pl", perl()));
    running.until_asleep();
    let tracee = Tracee::attach(running.pid());
    let target = Target::from_process(running.pid(), Default::default()).unwrap();
    let mut process = Process::new(TargetFiles::default().space_of(&target));
    scratch.write("go", "!");
    let written = scratch.read("expected.txt");
    let due: BTreeSet<Vec<&str>> = written.lines().map(|it| it.split(';').collect()).collect();

    let (mut hosts, mut steps, mut cut, mut without_place) = (HashMap::new(), 0, Vec::new(), 0);
    loop {
        let registers = traced_registers(tracee.pid()).unwrap();
        let (stack, pc) = (process.walk(&registers, &PageCache::new(&target)), registers.pc);
        let found = calls(&stack);
        if found.last().is_some_and(|leaf| leaf.starts_with("main::done")) {
            break;
        }
        if stack.end == End::Complete && found.is_empty() {
            // An exception has left the loop, and `perl_run` is about to start another.
            assert!(stack.frames.len() <= 6, "{pc}: {stack:x?}");
        } else if stack.end == End::Complete {
            // The compiler goes through the evaluated string, which names itself in its first line.
            let fits = |(due, found): (&&str, &String)| {
                let is_in_string =
                    ["(eval) ((eval ", "(eval) (evaluated:"].map(|it| found.starts_with(it));
                due == found
                    || due.starts_with(&format!("{found} ("))
                    || *due == "(eval) (evaluated:7)" && is_in_string.contains(&true)
            };
            let is_it =
                |due: &&Vec<_>| due.len() == found.len() && due.iter().zip(&found).all(fits);
            let chain = due.iter().find(is_it).unwrap_or_else(|| panic!("{pc}: {found:#?}"));
            // A frame stays with its loop, which is known by the stack pointer of its caller.
            let loops = stack.scripts.iter().map(|(host, _)| stack.frames[host + 1].sp());
            let loops: Vec<_> = loops.collect();
            assert_eq!(*hosts.entry(chain).or_insert(loops.clone()), loops, "{pc}: {found:#?}");
            without_place += usize::from(found.iter().any(|frame| !frame.contains(" (")));
        } else {
            cut.push((pc, stack.end));
        }
        steps += 1;
        assert!(steps < 300_000, "it makes no progress");
        tracee.step(0).unwrap();
    }
    println!("of {steps} steps, {without_place} lack a place, and these are incomplete: {cut:x?}");
    assert_eq!(hosts.into_keys().cloned().collect::<BTreeSet<_>>(), due);
    assert!(cut.len() * 200 <= steps && without_place * 8 <= steps);
}

/// Memory in which one read in so many has a wrong byte.
struct Damaged<'a> {
    sound: &'a dyn Memory,
    random: Cell<u64>,
}

impl Memory for Damaged<'_> {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        self.sound.read(address, buffer)?;
        let random = mix(self.random.get(), 1);
        self.random.set(random);
        if random.is_multiple_of(200) && !buffer.is_empty() {
            buffer[(random >> 32) as usize % buffer.len()] = (random >> 24) as u8;
        }
        Some(())
    }
}

#[test]
fn damaged_contexts_end_the_reading_with_a_reason() {
    let scratch = Scratch::new();
    let running = scratch.start(&format!("{} $W/perl/calls.pl", perl()));
    running.until_asleep();
    let tracee = Tracee::attach(running.pid());
    let target = Target::from_process(running.pid(), Default::default()).unwrap();
    let (space, sound) = (TargetFiles::default().space_of(&target), &PageCache::new(&target));
    let registers = traced_registers(tracee.pid()).unwrap();
    let end = |seed| {
        let memory = Damaged { sound, random: Cell::new(seed) };
        Process::new(space.clone()).walk(&registers, &memory).end
    };
    let ends: Vec<_> = (0..300 * fuzz_factor() as u64).map(end).collect();
    for due in [Reason::BadScriptFrame, Reason::ScriptGone] {
        assert!(ends.contains(&End::Incomplete(due)), "{ends:?}");
    }
}
