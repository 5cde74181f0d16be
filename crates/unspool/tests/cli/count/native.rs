//! Control flow in C and C++. `work(N)` is assembly that runs 2N + 1 instructions.

use unspool_testkit::Scratch;

use super::{Counted, built, count, flow};

/// Runs a mode of `flow`, which must come back to `main` and call `after` from there.
#[track_caller]
fn run(scratch: &Scratch, mode: &str) -> (Counted, Vec<String>) {
    let counted = count(scratch, &format!("./flow {mode}")).clean();
    let mut work = counted.paths_to("main", "work");
    let after = work.iter().position(|path| path.starts_with("main;after;work "));
    work.remove(after.unwrap_or_else(|| panic!("{work:?}")));
    (counted, work)
}

#[test]
fn recursion_counts_once_in_inclusive_costs() {
    let (Counted { graph, .. }, work) = run(&flow(), "recursion");
    assert_eq!(work, ["main;[recursion];ping;work 10001"]);
    assert_eq!(graph.callers("ping"), [("main", 1), ("pong", 10)]);
    assert_eq!(graph.inclusive("ping"), graph.own["ping"] + graph.own["pong"] + 10001);
    // The collapsed path has lost `pong`, but the graph knows that it was on the stack.
    assert!((10001..graph.inclusive("ping")).contains(&graph.inclusive("pong")));
}

#[test]
fn tail_calls_are_calls() {
    let (counted, work) = run(&flow(), "tail");
    assert_eq!(work, ["main;even;work 10001"]);
    assert_eq!(counted.graph.callers("even"), [("main", 1), ("odd", 500_000)]);
}

#[test]
fn calls_pass_through_the_plt() {
    for flags in ["-Wl,-z,lazy", "-fcf-protection=none -fno-plt", "-fuse-ld=lld -Wl,-z,lazy"] {
        let scratch = built(&format!("clang -O2 -w {flags} $W/count/flow.c -fno-inline -o flow"));
        let counted = count(&scratch, "--toggle-collect sorts ./flow plt").clean();
        assert_eq!(counted.graph.callers("qsort"), [("sorts", 7)], "{flags}");
    }
}

#[test]
fn longjmp_lands_in_the_right_call() {
    let (Counted { graph, .. }, work) = run(&flow(), "longjmp");
    assert_eq!(work, ["main;dive;work 10001"]);
    assert_eq!(graph.callers("dive"), [("dive", 9), ("main", 1)]);
}

#[test]
fn signal_handlers_are_roots_and_faults_count_once() {
    let (counted, work) = run(&flow(), "signals");
    assert_eq!(work, ["on_signal;work 30003"]);
    assert_eq!(counted.paths_to("main", "poke"), ["main;signals;poke 7"]);
    assert!(counted.graph.inclusive("signals") < 10001);
}

#[test]
fn threads_have_their_own_stacks() {
    let (counted, work) = run(&flow(), "threads");
    assert!(matches!(&work[..], [path] if path.ends_with(";start_thread;in_thread;work 4000004")));
    assert!(counted.graph.inclusive("threads") < 1_000_000);
}

#[test]
fn fibers_have_their_own_stacks() {
    let scratch = flow();
    assert_eq!(run(&scratch, "jumped-fiber").1, ["in_jumped_fiber;work 10001"]);
    let (counted, work) = run(&scratch, "fibers");
    assert_eq!(work, ["in_fiber;work 60006"]);
    assert!(counted.graph.inclusive("fibers") < 10001);
}

#[test]
fn fork_and_exec_count_everything_once() {
    let scratch = flow();
    let (counted, work) = run(&scratch, "fork");
    assert_eq!(work, ["main;[recursion];ping;work 10001", "main;forks;work 24002"]);
    assert_eq!(counted.graph.callers("forks"), [("main", 1)]);

    scratch.run("./unspool count ./flow fork");
    let files = scratch.run("ls callgrind.out.*");
    let mut work: Vec<_> =
        files.lines().map(|file| super::Graph::parse(&scratch.read(file)).own["work"]).collect();
    work.sort_unstable();
    assert_eq!(work, [10001 + 2001, 14001 + 10001 + 2001]);
}

#[test]
fn any_thread_can_execute_a_program() {
    let scratch = flow();
    for mode in ["exec-beside-main", "exec-after-main"] {
        assert_eq!(run(&scratch, mode).1, ["main;[recursion];ping;work 10001"], "{mode}");
    }
}

#[test]
fn a_computed_jump_from_a_large_frame_stays_under_its_caller() {
    let (counted, work) = run(&flow(), "large");
    assert!(matches!(&work[..], [path] if path.starts_with("main;large_frame;")), "{work:?}");
    assert!(counted.graph.inclusive("large_frame") > 10001);
}

#[test]
fn exceptions_unwind_to_their_handlers() {
    let scratch = built("g++ -O2 -static $W/count/throw.cc -o throw");
    let counted = count(&scratch, "./throw").clean();
    let functions = |leaf| {
        let paths = counted.paths_to("main", leaf).join("\n");
        paths.split(';').filter(|it| !it.ends_with(".cold]")).collect::<Vec<_>>().join(";")
    };
    assert_eq!(functions("tidy()"), "main;attempt();descend(int);tidy() 15");
    assert_eq!(functions("caught()"), "main;attempt();caught() 3");
    assert_eq!(functions("after()"), "main;after() 1");
}

#[test]
fn a_stripped_program_keeps_its_functions() {
    let scratch = built(
        "gcc -O2 -static $W/count/flow.c -o named && strip named -o flow && nm named > symbols",
    );
    let name = |function: &str| {
        let symbols = scratch.read("symbols");
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {function}"))).unwrap();
        format!("flow+0x{}", line[..16].trim_start_matches('0'))
    };
    let graph = count(&scratch, "./flow recursion").clean().graph;
    assert_eq!(graph.calls(&name("ping"), &name("pong")), 10);
}

#[test]
fn a_library_that_replaces_another_gets_its_own_counts() {
    let scratch = built(
        "for name in first second; do
             echo \"int $name(void) { return 0; }\" | gcc -shared -fPIC -xc - -o $name.so
         done
         gcc -O2 $W/count/reload.c -o reload",
    );
    let graph = count(&scratch, "--toggle-collect use ./reload").clean().graph;
    assert_eq!(
        (graph.callers("first"), graph.callers("second")),
        (vec![("use", 1)], vec![("use", 1)])
    );
}
