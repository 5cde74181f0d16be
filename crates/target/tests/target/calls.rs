//! What the system calls of a process return while it is stopped again and again.

use std::time::Duration;

use unspool_binary::Arch;
use unspool_target::{FileSearch, Memory, Process, State, Stopped, Target};
use unspool_testkit::{Running, Scratch};

use crate::built;

#[track_caller]
fn assert_intact(scratch: &Scratch, mut running: Running, mode: &str) {
    scratch.try_run(&format!("kill -TERM {}", running.pid()));
    assert_eq!(running.line(), "intact", "in {mode}");
}

fn stop_often(modes: &[&str]) {
    let scratch = built("calls");
    for mode in modes {
        let running = scratch.start(&format!("./calls {mode}"));
        for round in 0..60 {
            let Ok(_) = Stopped::new(Process::new(running.pid()), |_| true) else { break };
            std::thread::sleep(Duration::from_micros(30 * round));
        }
        assert_intact(&scratch, running, mode);
    }
}

#[test]
fn a_transfer_that_a_stop_cuts_short_is_finished() {
    stop_often(&["write", "writev", "send", "sendmsg", "devices"]);
}

#[test]
fn a_wait_that_a_stop_ends_is_repeated() {
    stop_often(&["naps"]);
}

#[test]
fn the_programs_own_signals_still_end_its_calls() {
    stop_often(&["epoll_pwait", "handled-signals"]);
}

#[test]
fn a_sleeper_gives_the_registers_that_a_stop_would_without_one() {
    let scratch = built("states");
    let running = scratch.start("./states crowd 2");
    running.until_asleep();
    let mut target = Target::from_process(running.pid(), FileSearch::default()).unwrap();
    target.examine_sleepers(|_| true);
    let process = target.process().unwrap();
    assert!(target.threads().iter().all(|thread| process.has_stayed(thread)));
    let stopped = Stopped::new(process, |_| true).unwrap();
    for thread in target.threads() {
        let asleep = thread.registers.as_ref().unwrap();
        let held = stopped.threads()[&thread.tid].as_ref().unwrap();
        // The first register has the call's result, and arm64 moves the PC back to repeat it.
        assert!(asleep.is_whole(Arch::HOST) && asleep.pc.0 - held.pc.0 <= 4);
        assert_eq!(asleep.general[1..], held.general[1..]);
        assert_eq!(asleep.thread_pointer, held.thread_pointer);
    }
}

#[test]
fn sleepers_that_a_stop_would_harm_are_not_woken() {
    let scratch = built("calls");
    let running = scratch.start("./calls asleep");
    running.until_asleep();
    let mut target = Target::from_process(running.pid(), FileSearch::default()).unwrap();
    let (before, process) = (target.threads().to_vec(), target.process().unwrap());
    let is_whole = |target: &Target| {
        target.threads().iter().all(|it| it.registers.as_ref().unwrap().is_whole(Arch::HOST))
    };
    let (is_whole, hold) = target.while_still(is_whole).unwrap();
    assert!(is_whole);
    // Only the main thread waits without a timeout.
    assert_eq!(hold.unwrap().threads, 1);
    assert!(before[1..].iter().all(|thread| process.has_stayed(thread)));
    assert_intact(&scratch, running, "asleep");
}

#[test]
fn sleepers_that_wake_during_a_long_read_are_caught() {
    let scratch = built("calls");
    let running = scratch.start("./calls naps");
    let mut target = Target::from_process(running.pid(), FileSearch::default()).unwrap();
    let rounds = target.symbol_address(target.executable().unwrap(), "rounds").unwrap();
    let read = |target: &Target| {
        let first = target.read_u64(rounds);
        std::thread::sleep(Duration::from_millis(100));
        [first, target.read_u64(rounds)]
    };
    let ([first, last], hold) = target.while_still(read).unwrap();
    assert_eq!((first.unwrap(), hold.unwrap().restless), (last.unwrap(), vec![]));
    assert_intact(&scratch, running, "naps");
}

#[test]
fn a_write_that_only_its_reader_wakes_is_left_alone() {
    let scratch = built("calls");
    let running = scratch.start("./calls slow-write");
    let process = Process::new(running.pid());
    let writer = process.threads().unwrap()[1];
    // A write lasts half a second, and the thread can be caught between two.
    unspool_testkit::eventually("a read within one write", || {
        let mut target = Target::from_process(running.pid(), FileSearch::default()).unwrap();
        let read = |_: &Target| {
            std::thread::sleep(Duration::from_millis(30));
            process.thread(writer).unwrap().state
        };
        let (state, hold) = target.while_still(read).ok()?;
        (state != Some(State::Traced) && hold?.restless.is_empty()).then_some(())
    });
    assert_intact(&scratch, running, "slow-write");
}
