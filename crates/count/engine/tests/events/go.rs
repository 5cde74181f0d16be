//! `M` is `mcall`, `G` is `morestack`, `S` is in the scheduler, and `R` is `gogo`.

use unspool_count_engine::Target;

use crate::{Program, entry, middle};

const STACK: u64 = 0x1000;

impl Program {
    /// Gives goroutine `g` a stack that ends at `top`.
    fn place_stack(&mut self, g: u64, top: u64) {
        self.machine.stacks.insert(g, top - STACK..top);
    }

    fn gogo(&mut self, g: u64, to: Target) {
        self.call("R");
        self.machine.g = g;
        self.jump_to(to);
    }

    fn go(&mut self, g: u64, function: char) {
        self.place_stack(g, g * 0x1_0000);
        self.gogo(g, Target { pc: entry(function), sp: g * 0x1_0000 - 16 });
    }

    /// Calls `switch`, which calls `functions` on the system stack.
    fn switch(&mut self, switch: &str, functions: &str) -> Target {
        let back = self.call(switch);
        self.at.sp = 0x80_0000;
        self.call(functions);
        back
    }
}

#[test]
fn a_goroutine_moves_between_threads_and_gains_nothing_meanwhile() {
    let mut program = Program::new();
    program.go(1, 'a');
    program.call("f");
    let parked = program.switch("M", "p");
    program.work(1000);
    program.engine.switch_thread(2);
    program.start('t', 0x90_0000);
    program.gogo(1, parked);
    program.work(100);
    let figures = program.take();
    assert_eq!(figures.work(), [("Mp", 1000), ("af", 100)]);
    assert_eq!((figures.edges["af"], figures.unexplained), ((1, 102), 0));
}

#[test]
fn growing_stays_under_its_caller_and_recovery_finds_the_moved_call() {
    let mut program = Program::new();
    program.go(1, 'a');
    program.call("f");
    let outer = program.call("gf");
    let resume = program.switch("G", "n");
    program.work(100);
    let moved = |at: Target| Target { sp: at.sp + 0x40_0000, ..at };
    program.place_stack(1, 0x41_0000);
    program.gogo(1, moved(resume));
    program.switch("M", "r");
    program.gogo(1, Target { pc: middle('f') + 1, ..moved(outer) });
    program.work(1000);
    let figures = program.take();
    assert_eq!(figures.work(), [("af", 1000), ("a~fGn", 100)]);
    assert!(figures.edges["fg"].1 < 200 && !figures.edges.contains_key("Rf"), "{figures:?}");
}

#[test]
fn a_preemption_at_a_stack_check_leaves_the_goroutine() {
    let mut program = Program::new();
    program.go(1, 'a');
    let resume = program.switch("G", "nS");
    program.work(1000);
    program.gogo(1, resume);
    program.work(100);
    let figures = program.take();
    assert_eq!(figures.work(), [("GnS", 1000), ("a", 100)]);
    assert_eq!((figures.edges["Gn"].0, figures.edges["aG"]), (1, (1, 2)));
}

#[test]
fn a_preemption_by_signal_is_no_call() {
    let mut program = Program::new();
    program.go(1, 'a');
    let stopped = program.at;
    program.engine.interrupt(stopped);
    program.start('h', 0x5000);
    program.at = Target { pc: entry('A'), sp: stopped.sp - 8 };
    program.engine.return_from_signal(&mut program.machine, program.at);
    let parked = program.switch("M", "p");
    program.gogo(1, parked);
    program.work(200);
    program.ret(stopped);
    program.work(100);
    assert_eq!(program.take().work(), [("A", 200), ("a", 100)]);
}

#[test]
fn a_thread_from_c_becomes_a_goroutine() {
    let mut program = Program::new();
    program.place_stack(7, 0x7_0000);
    program.machine.g = 7;
    program.call("c");
    program.at.sp = 0x7_0000 - 16;
    program.call("Cf");
    let parked = program.switch("M", "p");
    program.gogo(7, parked);
    program.work(100);
    assert_eq!(program.take().work(), [("mcCf", 100)]);
}

#[test]
fn a_g_is_used_again() {
    let mut program = Program::new();
    program.go(1, 'a');
    program.switch("M", "x");
    program.go(1, 'b');
    program.work(100);
    let figures = program.take();
    assert_eq!((figures.work(), figures.unexplained), (vec![("b", 100)], 0));
}

#[test]
fn a_switch_by_other_means_is_noticed() {
    let mut program = Program::new();
    program.go(1, 'a');
    program.go(2, 'b');
    assert_eq!(program.take().unexplained, 1);
}

#[test]
fn a_scheduler_that_is_reached_by_other_means_is_noticed() {
    let mut program = Program::new();
    program.go(1, 'a');
    program.call("S");
    assert_eq!(program.take().unexplained, 1);
}

#[test]
fn a_goroutine_that_is_unreadable_or_goes_on_elsewhere_is_noticed() {
    let mut program = Program::new();
    program.go(1, 'a');
    let parked = program.switch("M", "p");
    program.gogo(1, Target { pc: middle('x'), ..parked });
    program.work(100);
    let figures = program.take();
    assert_eq!((figures.work(), figures.unexplained), (vec![("x", 100)], 1));
    program.switch("M", "p");
    program.gogo(9, Target { pc: entry('b'), ..parked });
    assert_eq!(program.take().unexplained, 1);
}

#[test]
fn calls_on_the_system_stack_stay_where_they_are_when_a_goroutines_stack_moves() {
    let mut program = Program::new();
    program.go(1, 'a');
    program.switch("s", "c");
    let in_c = program.call("d");
    program.at.sp = 0x1_0000 - 64;
    program.call("f");
    program.place_stack(1, 0x41_0000);
    program.call("C");
    program.jump_to(Target { pc: in_c.pc + 1, ..in_c });
    program.work(100);
    assert_eq!(program.take().work(), [("asc", 100)]);
}

#[test]
fn the_call_that_suspends_a_goroutine_stays_with_it() {
    let mut program = Program::new();
    program.go(1, 'a');
    program.switch("M", "p");
    program.take();
    program.engine.start_profile();
    program.work(100);
    assert_eq!(program.take().edges(), "Mp:1/100");
}
