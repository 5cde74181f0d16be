//! Samples, which land on any instruction of the VM.

use unspool_testkit::{Folded, is_emulated};

use super::scripts;
use crate::record::record;

/// Every chain of calls in `busy.lua` below `everything`. A number is a function without a name.
const CHAINS: &[&str] = &[
    "recursion fib",
    "protected pcall 16 select",
    "switches wrap",
    "switches step 25 yield",
    "callbacks sort 32",
    "helpers sin",
    "foreign inlined memset",
    "foreign inlined __index",
    "foreign inlined __eq",
];

/// The names of the Lua frames below `everything`, with a recursion as one.
fn chain(frames: &[String]) -> Vec<&str> {
    let names = frames.iter().filter_map(|frame| {
        let (name, place) = frame.split_once(" (")?;
        let is_lua = place.starts_with("busy.lua:") || place.starts_with("[C]");
        is_lua.then(|| name.trim_start_matches("<function:").trim_end_matches('>'))
    });
    let mut names: Vec<_> = names.skip_while(|&name| name != "everything").skip(1).collect();
    names.dedup_by(|inner, outer| *inner == "fib" && *outer == "fib");
    names
}

fn assert_all_right(folded: &Folded) {
    let busy = folded.with("everything*");
    let right = |names: &[&str]| {
        CHAINS.iter().any(|chain| chain.split(' ').collect::<Vec<_>>().starts_with(names))
    };
    for (frames, _) in &busy.complete().0 {
        assert!(right(&chain(frames)), "{:?} is no chain of calls: {frames:#?}", chain(frames));
    }
    assert!(busy.complete().total() * 100 >= busy.total() * 95, "{busy}");
    busy.complete().assert_chain("everything*", "lua_pcall * everything*");
    assert!(busy.with("recursion* fib* fib*").total() > 0, "{busy}");
    for part in [
        "protected*",
        "switches* step*",
        "callbacks* sort* * <function:*",
        "helpers*",
        "foreign* inlined*",
    ] {
        assert!(busy.with(part).total() > 0, "no sample in `{part}`:\n{busy}");
    }
}

fn samples(host: &str, mode: &str) {
    // Under emulation, samples at the higher rate leave time for only one round of the calls.
    let (hertz, milliseconds) = if is_emulated() { (499, 3000) } else { (2999, 500) };
    let rest = format!("-F {hertz} -- {host} busy.lua {mode} {milliseconds}");
    assert_all_right(&record(&scripts(), &rest));
}

#[test]
fn samples_in_the_interpreter_have_only_real_calls() {
    samples("luajit", "interpreter");
}

#[test]
fn samples_in_traces_have_only_real_calls() {
    samples("luajit", "jit");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn samples_in_a_fiber_have_only_real_calls() {
    samples(&super::tarantool(), "jit");
}

#[test]
fn a_short_script_gets_its_names() {
    let folded = record(&scripts(), "-F 999 -- luajit busy.lua jit 200");
    assert!(folded.with("everything*").complete().total() > folded.total() / 2, "{folded}");
}

#[test]
fn a_name_is_not_kept_for_the_next_function_in_the_same_memory() {
    let folded = record(&scripts(), "-F 999 -- luajit busy.lua interpreter 600 generated");
    let count = |outer, inner| folded.with(&format!("{outer} * {inner}")).total();
    assert!(count("ones*", "one*") > 20 && count("twos*", "two*") > 20, "{folded}");
    assert_eq!((count("ones*", "two*"), count("twos*", "one*")), (0, 0), "{folded}");
}

#[test]
fn a_name_is_not_kept_wherever_it_is_stored() {
    for kind in ["field", "late_field", "variable"] {
        let folded = record(&scripts(), &format!("-F 999 -- luajit reloads.lua {kind}"));
        let count = |outer, inner| folded.with(&format!("{outer} * {inner}")).total();
        assert!(count("ones*", "one*") > 0 && count("twos*", "two*") > 0, "{kind}: {folded}");
        assert_eq!((count("ones*", "two*"), count("twos*", "one*")), (0, 0), "{kind}: {folded}");
    }
}

#[test]
fn a_freed_function_keeps_its_place() {
    let folded = record(&scripts(), "-F 999 -- luajit reloads.lua brief");
    // `spin` has no name, since its caller is gone.
    let orphans = folded.with("run* * <function:3>*");
    assert!(orphans.total() > 0 && orphans.complete().total() == 0, "{folded}");
    assert_eq!(orphans.with("run* [unknown] <function:3>*").total(), orphans.total(), "{orphans}");
}

fn assert_helpers_have_their_own_callers(host: &str) {
    let folded = record(&scripts(), &format!("-F 999 -- {host} inlined.lua"));
    let is_sine =
        |frame: &String| frame == "sin" || frame.contains("sin_") || frame.starts_with("libm.");
    let sines = Folded(folded.0.iter().filter(|(at, _)| at.iter().any(is_sine)).cloned().collect());
    assert!(sines.complete().total() > 20, "{folded}");
    let callers = ["compares*", "branches*", "clears*"].map(|name| sines.with(name).total());
    assert_eq!(callers, [0; 3], "{sines}");
    // `wave` leaves no snapshot, so a mark stands where it is missing.
    let sines = sines.complete();
    let placed = sines.with("wave*").total() + sines.with("[inlined]").total();
    assert!(placed * 10 >= sines.total() * 9, "{sines}");
}

#[test]
fn a_helper_is_not_put_under_a_function_that_its_trace_enters_later() {
    assert_helpers_have_their_own_callers("luajit");
    #[cfg(target_arch = "x86_64")]
    assert_helpers_have_their_own_callers(&super::tarantool());
}
