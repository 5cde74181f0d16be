use unspool_count_engine::Target;

use crate::{Program, entry, middle};

#[test]
fn a_stub_and_the_resolver_give_way_to_the_target() {
    let mut program = Program::new();
    let back = program.call("P");
    program.jump(entry('B'));
    program.jump(entry('r'));
    program.jump(entry('f'));
    program.work(100);
    program.ret(back);
    let figures = program.take();
    assert_eq!(figures.edges(), "mf:1/101 mr:1/1");
    assert_eq!((figures.in_stubs, figures.paths["m"]), (2, 3));
}

#[test]
fn a_jump_back_into_a_function_is_no_call() {
    let mut program = Program::new();
    program.call("f");
    program.jump(entry('c'));
    program.jump(middle('f'));
    program.work(100);
    assert_eq!(program.take().edges(), "fc:1/1 mf:1/102");
}

#[test]
fn longjmp_picks_the_call_by_its_stack_pointer() {
    let mut program = Program::new();
    program.call("fgf");
    let landing = Target { pc: middle('f') + 1, sp: program.at.sp };
    program.call("gfl");
    program.jump_to(landing);
    program.work(100);
    // The outer `g` is still open, so it gets the work.
    assert_eq!(program.take().edges["fg"], (2, 105));
}

#[test]
fn a_retpoline_is_a_jump() {
    let mut program = Program::new();
    let back = program.call("t");
    let sp = program.call("t").sp;
    program.ret(Target { pc: entry('f'), sp });
    program.work(100);
    program.ret(back);
    program.work(200);
    assert_eq!(program.take().work(), [("m", 200), ("mtf", 100)]);
}

#[test]
fn a_handler_may_call_what_it_interrupts_and_jump_out() {
    let mut program = Program::new();
    let landing = Target { pc: middle('m') + 1, ..program.call("f") };
    program.engine.interrupt(program.at);
    program.start('h', 0x5000);
    program.call("f");
    program.work(100);
    program.jump_to(landing);
    program.work(200);
    let figures = program.take();
    assert_eq!(figures.edges(), "hf:1/101 mf:1/0");
    assert_eq!(figures.work(), [("hf", 100), ("m", 200)]);
}

#[test]
fn fibers_that_wait_at_one_address_stay_apart() {
    let mut program = Program::new();
    let home = program.call("s");
    program.ret(Target { pc: entry('a'), sp: 0x20_0000 });
    let first = program.call("y");
    program.ret(Target { pc: entry('b'), sp: 0x30_0000 });
    program.call("a");
    let second = program.call("y");
    assert_eq!(first.pc, second.pc);
    for (fiber, instructions) in [(first, 100), (second, 200), (home, 300)] {
        program.ret(fiber);
        program.work(instructions);
        program.call("y");
    }
    assert_eq!(program.take().work(), [("a", 100), ("ba", 200), ("m", 300)]);
}

#[test]
fn a_toggle_counts_its_outermost_call_and_the_calls_around_it() {
    let mut program = Program::with(false, 1000);
    for _ in 0..2 {
        let back = program.call("fT");
        let inner = program.call("T");
        program.ret(inner);
        program.work(100);
        program.jump_to(back);
        program.work(1000);
    }
    assert_eq!(program.take().edges(), "TT:2/0 fT:2/206 mf:2/206");
}

#[test]
fn a_toggle_turns_collection_off_where_it_was_on() {
    let mut program = Program::new();
    let back = program.call("T");
    program.work(1000);
    program.ret(back);
    program.work(100);
    assert_eq!(program.take().work(), [("m", 100)]);
}

#[test]
fn paths_past_the_limit_keep_their_function() {
    let mut program = Program::with(true, 4);
    program.call("fgh");
    program.work(100);
    assert_eq!(program.take().work(), [("!h", 100)]);
}

#[test]
fn a_child_leaves_its_parents_counts() {
    let mut program = Program::new();
    program.call("f");
    program.work(500);
    program.engine.forked();
    program.work(100);
    assert_eq!(program.take().edges(), "mf:0/100");
}

#[test]
fn a_jump_from_a_large_frame_starts_no_fiber() {
    let mut program = Program::new();
    program.call("f");
    program.at.sp -= 1 << 20;
    for (pc, instructions) in [(middle('c'), 100), (middle('f'), 200)] {
        program.jump_to(Target { pc, ..program.at });
        program.work(instructions);
    }
    assert_eq!(program.take().work(), [("mf", 200), ("mfc", 100)]);
}

#[test]
fn a_loop_of_tail_calls_takes_no_room_and_ends_with_one_return() {
    let mut program = Program::new();
    let back = program.call("f");
    for function in "ghghgh".chars() {
        program.jump(entry(function));
    }
    program.ret(back);
    program.work(100);
    assert_eq!(program.take().edges(), "fg:1/6 gh:3/3 hg:2/0 mf:1/7");
}

#[test]
fn a_tail_call_through_a_stub_ends_with_its_caller() {
    let mut program = Program::new();
    let back = program.call("f");
    program.jump(entry('P'));
    program.jump_to(Target { pc: entry('g'), ..program.at });
    program.ret(back);
    program.work(100);
    assert_eq!(program.take().edges(), "fg:1/1 mf:1/3");
}

#[test]
fn a_computed_tail_call_is_a_call_even_into_an_open_function() {
    let mut program = Program::new();
    program.call("fg");
    program.jump_to(Target { pc: entry('f'), sp: program.at.sp + 8 });
    assert_eq!(program.take().edges(), "fg:1/1 gf:1/0 mf:1/2");
}

#[test]
fn a_return_finds_its_way_without_a_matching_call() {
    let work_after = |calls: &str, pc: u64, sp: u64| {
        let mut program = Program::new();
        program.call(calls);
        program.ret(Target { pc, sp });
        program.work(100);
        program.take().work()[0].0.to_owned()
    };
    let top = Program::new().at.sp;
    assert_eq!(work_after("", middle('x'), top + 8), "x", "a root returns");
    assert_eq!(work_after("fg", middle('f'), 0x20_0000), "mf", "the stack has moved");
    assert_eq!(work_after("f", entry('x'), top - 4096), "mfx", "push and ret are a jump");
    assert_eq!(work_after("f", entry('x'), top - 0x1_0000), "x", "a fiber starts below");
    assert_eq!(work_after("f", entry('x'), top + 0x1_0000), "x", "a fiber starts above");
}

#[test]
fn a_fiber_takes_over_its_threads_collection_and_keeps_its_costs() {
    let mut program = Program::new();
    let home = program.call("s");
    for instructions in [100, 200] {
        program.jump_to(Target { pc: entry('a'), sp: 0x20_0000 });
        program.call("f");
        program.work(instructions);
        program.jump_to(home);
        program.call("s");
    }
    assert_eq!(program.take().edges["af"], (2, 302));
}

#[test]
fn a_stub_as_a_root_leads_on() {
    let mut program = Program::new();
    program.engine.interrupt(program.at);
    program.start('P', 0x5000);
    program.jump(entry('h'));
    program.work(100);
    assert_eq!(program.take().work(), [("h", 100)]);
}

#[test]
fn a_call_through_a_stub_stays_a_call() {
    let mut program = Program::new();
    program.call("fP");
    program.jump(entry('g'));
    program.jump(entry('f'));
    program.work(100);
    assert_eq!(program.take().edges["fg"], (1, 101));
}

#[test]
fn a_jump_or_a_return_lands_by_its_stack_pointer() {
    let top = Program::new().at.sp;
    for leave in [Program::jump_to, Program::ret] {
        for (pc, sp, expected, why) in [
            (middle('m'), top, "m", "the return of a call that has become a tail call"),
            (middle('t') + 1, top - 8, "mft", "a function whose frame has grown since"),
            (middle('c'), top - 16, "mftc", "a handler that was split off its function"),
            (entry('a'), 0x20_0000, "a", "a new fiber"),
        ] {
            let mut program = Program::new();
            program.call("f");
            program.jump(entry('t'));
            program.call("gl");
            leave(&mut program, Target { pc, sp });
            program.work(100);
            assert_eq!(program.take().work(), [(expected, 100)], "{why}");
        }
    }
}

#[test]
fn a_jump_into_a_caller_from_below_its_frame_ends_no_call() {
    let mut program = Program::new();
    program.call("f");
    program.jump_to(Target { pc: middle('m') + 1, ..program.at });
    program.work(100);
    assert_eq!(program.take().edges(), "fm:1/0 mf:1/101");
}
