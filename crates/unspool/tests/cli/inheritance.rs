//! What a command inherits through unspool, against what it inherits from `env`.

use unspool_testkit::Scratch;

use crate::UNSPOOL;

/// Asserts that `script` prints the same whatever `$RUN` starts its command with.
fn assert_same_as_without(script: &str) {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(UNSPOOL, scratch.path("valgrind")).unwrap();
    let printed = |wrapper: &str| {
        scratch.run(&format!("rm -f seen; RUN='{wrapper}'; {script}"));
        scratch.read("seen")
    };
    let expected = printed("env");
    let own = ["record -o out.folded", "top", "count -q", "count -q --only sh"];
    for wrapper in own.map(|it| format!("{UNSPOOL} {it} --")) {
        assert_eq!(printed(&wrapper), expected, "{wrapper}");
    }
    assert_eq!(printed("./valgrind -q --tool=callgrind"), expected);
}

#[test]
fn ignored_signals_stay_ignored_and_others_do_not_become_so() {
    // A shell cannot trap a signal that was ignored when it started.
    let tell = r#"sh -c 'for s in HUP PIPE XFSZ; do
        trap "echo $s >>seen" $s; kill -s $s $$; done; echo end >>seen'"#;
    for signals in ["PIPE XFSZ", "HUP"] {
        assert_same_as_without(&format!("trap '' {signals}; $RUN {tell}"));
    }
}

#[test]
fn closed_streams_stay_closed() {
    let tell = "sh -c 'for fd in 0 1 2; do [ -e /proc/$$/fd/$fd ]; s=$s$?; done; echo $s >seen'";
    for closing in ["<&-", ">&- 2>&-"] {
        assert_same_as_without(&format!("$RUN {tell} {closing}"));
    }
}
