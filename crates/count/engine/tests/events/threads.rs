//! Threads that are kept apart, though they share the edges and paths.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use unspool_count_engine::Target;
use unspool_count_protocol::Settings;

use crate::{Program, entry};

fn separate() -> Program {
    let (collect_at_start, separate_threads) = (true, true);
    Program::set_up(Settings {
        collect_at_start,
        separate_threads,
        max_paths: 1000,
        ..Settings::default()
    })
}

/// Takes one step, with `returns` for the calls that are open.
fn step(program: &mut Program, returns: &mut Vec<Target>, action: u8) {
    let function = char::from(b'a' + action % 3);
    match action / 3 {
        0 => returns.push(program.call(&function.to_string())),
        1 => program.jump(entry(function)),
        2 => returns.pop().into_iter().for_each(|back| program.ret(back)),
        _ => program.work(100),
    }
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_thread_counts_as_if_it_ran_alone(steps in prop::collection::vec((0..3_usize, 0..12_u8), 0..80)) {
        let mut together = separate();
        let mut threads = [(); 3].map(|()| (together.at, Vec::new()));
        let mut alone = [(); 3].map(|()| (Program::new(), Vec::new()));
        for (thread, action) in steps {
            let (at, returns) = &mut threads[thread];
            together.engine.switch_thread(thread as u32);
            together.at = *at;
            together.engine.run(&mut together.machine, *at);
            step(&mut together, returns, action);
            *at = together.at;
            let (program, returns) = &mut alone[thread];
            step(program, returns, action);
        }
        for (thread, (program, _)) in alone.iter_mut().enumerate() {
            together.engine.switch_thread(thread as u32);
            let (found, expected) = (together.take(), program.take());
            prop_assert_eq!((found.edges, found.paths), (expected.edges, expected.paths));
        }
    }
}
