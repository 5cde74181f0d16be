//! Stopping threads, and leaving them as they were.

use unspool_binary::Arch;
use unspool_target::{Error, FileSearch, Memory, Process, State, Stopped, Target};
use unspool_testkit::eventually;

use crate::built;

fn states(process: Process) -> Vec<State> {
    let threads = process.threads().unwrap().into_iter();
    threads.map(|tid| process.thread(tid).unwrap().state.unwrap()).collect()
}

#[test]
fn a_stop_gives_registers_and_holds_only_while_it_lives() {
    let scratch = built("states");
    let running = scratch.start("./states busy");
    let process = Process::new(running.pid());
    eventually("a sleep", || (states(process)[0] == State::Sleeping).then_some(()));
    let mut target = Target::from_process(running.pid(), FileSearch::default()).unwrap();
    let check = |target: &Target| {
        assert_eq!(states(process), [State::Traced; 2]);
        assert!(matches!(Stopped::new(process, |_| true), Err(Error::AlreadyTraced { .. })));
        for thread in target.threads() {
            let registers = thread.registers.as_ref().unwrap();
            assert_eq!(registers.named(Arch::HOST).count(), Arch::HOST.register_names().len() + 1);
            assert!(target.mapping_at(registers.pc).unwrap().executable);
            assert!(target.read_u64(registers.thread_pointer).is_some());
        }
    };
    assert_eq!(target.while_still(check).unwrap().1.unwrap().threads, 2);
    assert!(!states(process).contains(&State::Traced));
    process.check_untraced().unwrap();
}

#[test]
fn no_signal_is_lost() {
    let scratch = built("states");
    let mut running = scratch.start("./states signals");
    for _ in 0..40 {
        Stopped::new(Process::new(running.pid()), |_| true).unwrap();
    }
    scratch.run(&format!("kill -TERM {}", running.pid()));
    assert_eq!(running.line(), "all delivered");
}

#[test]
fn a_job_control_stop_stays_until_it_is_continued() {
    let scratch = built("states");
    let running = scratch.start("./states busy");
    let process = Process::new(running.pid());
    scratch.run(&format!("kill -STOP {}", process.pid));
    eventually("a stop", || (states(process) == [State::Stopped; 2]).then_some(()));
    assert!(Stopped::new(process, |_| true).unwrap().threads().values().all(Option::is_some));
    running.until_asleep();
    assert_eq!(states(process), [State::Stopped; 2]);
    scratch.run(&format!("kill -CONT {}", process.pid));
    assert_eq!(states(process)[1], State::Running);
}

#[test]
fn a_thread_that_cannot_stop_is_left_alone() {
    let scratch = built("states");
    let mut running = scratch.start("./states vfork");
    running.until_asleep();
    let process = Process::new(running.pid());
    assert!(Stopped::new(process, |_| true).unwrap().threads().is_empty());
    scratch.run(&format!("kill $(pgrep -P {})", process.pid));
    assert_eq!(running.line(), "woken");
}

#[test]
fn threads_that_come_go_and_exec_neither_fail_a_stop_nor_hang_it() {
    let scratch = built("states");
    for mode in ["churn", "exec"] {
        let mut running = scratch.start(&format!("./states {mode}"));
        for round in 0..40 {
            Stopped::new(Process::new(running.pid()), |_| true).unwrap();
            // It has to get on, so that stops meet it at every stage.
            std::thread::sleep(std::time::Duration::from_micros(50 * round));
        }
        assert_eq!(running.child.try_wait().unwrap(), None);
    }
}

#[test]
fn a_sleeper_has_stayed_until_it_runs() {
    let scratch = built("states");
    let running = scratch.start("./states crowd 0");
    running.until_asleep();
    let process = Process::new(running.pid());
    let thread = process.thread(process.pid).unwrap();
    assert!(process.has_stayed(&thread));
    Stopped::new(process, |_| true).unwrap();
    running.until_asleep();
    assert!(!process.has_stayed(&thread));
}

#[test]
fn a_process_that_exits_midway_is_said_to_have_exited() {
    let scratch = built("states");
    let mut running = scratch.start("./states crowd 2");
    let mut target = Target::from_process(running.pid(), FileSearch::default()).unwrap();
    let result = target.while_still(|_| {
        running.child.kill().unwrap();
        running.until_asleep();
    });
    assert!(matches!(result, Err(Error::Exited)), "{result:?}");
    running.child.wait().unwrap();
    assert!(matches!(target.while_still(|_| ()), Err(Error::Exited)));
}
