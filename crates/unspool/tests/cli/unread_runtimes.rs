//! Interpreters that unspool recognizes and does not read.

use unspool_testkit::{Folded, Scratch, environment};

/// The stacks of `command`, and how often unspool has said that `language` is not supported.
fn recorded(command: &str, language: &str) -> (Folded, usize) {
    let scratch = Scratch::new();
    let said = scratch.run(&format!("{} record -o out.folded -- {command} 2>&1", crate::UNSPOOL));
    let warnings = said.matches(&format!("{language} is not supported")).count();
    (Folded::parse(&scratch.read("out.folded")), warnings)
}

#[test]
fn their_stacks_say_so_and_there_is_one_warning() {
    let lua = "-e 'while os.clock() < 0.2 do for _ = 1, 1e5 do end end'";
    let erlang = "-noshell +S 1 +sbwt none -eval 'Spin = fun Spin() -> \
        lists:sum(lists:seq(1, 9999)), {Time, _} = statistics(runtime), Time > 1000 orelse Spin() \
        end, Spin(), halt().'";
    for (language, command) in [
        ("Erlang", &*format!("{}/bin/erl {erlang}", environment("erlang").display())),
        ("Lua", &format!("lua5.1 {lua}")),
        ("Lua", &format!("lua5.4 {lua}")),
        ("Tcl", "tclsh8.6 <<<'for {set i 0} {$i < 1000000} {incr i} {}'"),
    ] {
        let (stacks, warnings) = recorded(command, language);
        let marked = stacks.incomplete("unsupported-runtime").total();
        assert!(marked >= 20 && marked * 2 > stacks.total(), "{command}:\n{stacks}");
        assert_eq!(warnings, 1, "{command}");
    }
}

#[test]
fn one_that_is_loaded_and_never_runs_changes_nothing() {
    let command = "env LD_PRELOAD=libtcl8.6.so bash -c 'for ((i = 0; i < 300000; i++)) { :; }'";
    let (stacks, warnings) = recorded(command, "Tcl");
    assert!(stacks.complete().total() >= 20, "{stacks}");
    assert_eq!((stacks.incomplete("unsupported-runtime").total(), warnings), (0, 0));
}
