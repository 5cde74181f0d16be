//! Random programs, against a model that charges each instruction to every call on its stack.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use unspool_count_engine::Target;

use crate::Program;

#[derive(Clone, Debug)]
enum Step {
    Call(char),
    Return,
    /// Leaves this many calls at once.
    Unwind(usize),
    Thread(usize),
    Report,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => prop::char::range('a', 'e').prop_map(Step::Call),
        4 => Just(Step::Return),
        1 => (2..5_usize).prop_map(Step::Unwind),
        1 => (0..3_usize).prop_map(Step::Thread),
        1 => Just(Step::Report),
    ]
}

#[derive(Default)]
struct Model {
    edges: BTreeMap<String, (u64, u64)>,
    paths: BTreeMap<String, u64>,
}

impl Model {
    fn charge(&mut self, stack: &[(char, Target)]) {
        let (mut seen, mut path) = (BTreeSet::from([stack[0].0]), String::from(stack[0].0));
        for pair in stack.windows(2) {
            let (caller, callee) = (pair[0].0, pair[1].0);
            if seen.insert(callee) {
                self.edges.entry(format!("{caller}{callee}")).or_default().1 += 1;
            }
            let drops_calls = callee != caller && path.contains(callee);
            path.truncate(path.find(callee).unwrap_or(path.len()));
            if drops_calls && !path.contains('~') {
                path.push('~');
            }
            path.push(callee);
        }
        *self.paths.entry(path).or_default() += 1;
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_program_counts_as_the_model_does(steps in prop::collection::vec(step(), 0..200)) {
        let (mut program, mut model, mut found) = (Program::new(), Model::default(), Model::default());
        // Each frame is a function and where it returns to.
        let mut stacks = [(); 3].map(|()| vec![('m', program.at)]);
        let mut places = [1, 2, 3].map(|thread| Target { sp: thread << 24, ..program.at });
        let mut thread = 0;
        for step in steps.into_iter().chain([Step::Report]) {
            let stack = &mut stacks[thread];
            match step {
                Step::Call(callee) => {
                    model.charge(stack);
                    model.edges.entry(format!("{}{callee}", stack[stack.len() - 1].0)).or_default().0 += 1;
                    stack.push((callee, program.call(&callee.to_string())));
                }
                Step::Return if stack.len() > 1 => {
                    model.charge(stack);
                    program.ret(stack.pop().unwrap().1);
                }
                Step::Unwind(calls) if stack.len() > calls => {
                    model.charge(stack);
                    let back = stack.drain(stack.len() - calls..).next().unwrap().1;
                    program.jump_to(Target { pc: back.pc + 1, ..back });
                }
                Step::Thread(next) => {
                    places[thread] = program.at;
                    (thread, program.at) = (next, places[next]);
                    program.engine.switch_thread(next as u32);
                    program.engine.run(&mut program.machine, program.at);
                }
                Step::Report => {
                    let figures = program.take();
                    for (edge, (calls, cost)) in figures.edges {
                        let sum = found.edges.entry(edge).or_default();
                        *sum = (sum.0 + calls, sum.1 + cost);
                    }
                    for (path, own) in figures.paths.into_iter().filter(|(_, own)| *own > 0) {
                        *found.paths.entry(path).or_default() += own;
                    }
                }
                Step::Return | Step::Unwind(_) => {}
            }
        }
        prop_assert_eq!(found.edges, model.edges);
        prop_assert_eq!(found.paths, model.paths);
    }
}
