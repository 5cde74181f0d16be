//! A process with two runtimes shows the frames of both, each in its place.

use unspool_testkit::Scratch;

use crate::UNSPOOL;

const PROGRAM: &str = "/usr/bin/python3 $W/python/embeds_lua.py";

/// The calls that the program makes, with the native function by which Python enters Lua.
const EXPECTED: &str = "<module> run lua_pcall outer called_back run lua_pcall inner innermost";

/// Checks each folded stack that is in the innermost function, and returns their share of all.
fn check(folded: &str) -> f64 {
    let (mut right, mut all) = (0.0, 0.0);
    for (stack, weight) in folded.lines().map(|line| line.rsplit_once(' ').unwrap()) {
        let weight: f64 = weight.parse().unwrap();
        all += weight;
        if stack.contains("innermost (") && !stack.starts_with("[incomplete") {
            let names = stack.split(';').map(|frame| frame.split(" (").next().unwrap());
            let known = names.filter(|name| EXPECTED.split(' ').any(|it| it == *name));
            assert_eq!(known.collect::<Vec<_>>().join(" "), EXPECTED, "{stack}");
            right += weight;
        }
    }
    right / all
}

#[test]
fn python_that_embeds_lua_in_samples() {
    for backend in ["bpf", "ptrace"] {
        let record = format!("record --backend {backend} -F 499 --format folded -o -");
        let folded = Scratch::new().run(&format!("{UNSPOOL} {record} {PROGRAM} spin"));
        assert!(check(&folded) > 0.7, "{backend}: {folded}");
    }
}

#[test]
fn python_that_embeds_lua_in_a_core() {
    let scratch = Scratch::new();
    scratch.core_when_ready(&format!("{PROGRAM} wait"));
    let folded =
        scratch.run(&format!("{UNSPOOL} dump -o stacks.folded core >text; cat stacks.folded"));
    assert_eq!(check(&folded), 1.0, "{folded}");
}
