//! Exact frames and lines, live and in cores.

use serde_json::Value;
use unspool_testkit::Folded;

use super::{assert_matches, dump, frames, scripts};

#[track_caller]
fn assert_chain(stack: &Value, chain: &str) {
    let names = frames(stack).into_iter().map(|frame| frame.replace("<main chunk>", "<main>"));
    let folded = Folded(vec![(names.collect(), 1)]);
    assert_eq!(folded.with(chain).total(), 1, "`{chain}` is not in {:#?}", folded.0[0].0);
}

fn every_kind_of_call(host: &str) -> Value {
    let scratch = scripts();
    let running = scratch.start(&format!("{host} calls.lua"));
    running.until_asleep();
    let thread = dump(&scratch, running.pid())["threads"][0].clone();
    assert_matches(&scratch, &thread, "expected");
    thread
}

#[test]
fn every_kind_of_call_in_a_stripped_executable() {
    assert_chain(&every_kind_of_call("luajit"), "^ _start * lua_cpcall * lua_pcall <main>*");
}

/// It needs a LuaJIT with symbols, and one has been found only for x86-64.
#[test]
#[cfg(target_arch = "x86_64")]
fn lua_frames_lie_between_the_right_native_ones() {
    let luajit = unspool_testkit::environment("luajit-openresty").join("bin/luajit");
    let chain = "lua_pcall <main>* * xpcall* <function:* lj_meta_cat * lj_err_run __concat* sort* \
        lj_cf_table_sort * sort_comp <function:* resumed* <function:* * method* qsort* \
        lj_cf_ffi_meta___call * <function:* innermost* pause* lj_cf_ffi_meta___call";
    assert_chain(&every_kind_of_call(&luajit.display().to_string()), chain);
}

#[test]
fn every_kind_of_call_in_a_library() {
    let host = scripts();
    host.build("gcc -O2 -std=gnu11 $W/lua/host.c -o host -ldl");
    let thread = every_kind_of_call(&host.path("host").display().to_string());
    assert_chain(&thread, "main lua_pcall <main>*");
}

/// Returns the crashed thread of the second core, which is taken inside a trace.
fn crashes_in_a_recursion(host: &str) -> Value {
    let crash = |mode| {
        let scratch = scripts();
        scratch.crash(&format!("{host} crash.lua {mode}"));
        let core = dump(&scratch, "core");
        let thread = core["threads"][0].clone();
        let expected = scratch.read("expected");
        assert_eq!(expected.matches("fib (").count(), 22);
        if mode == "interpreter" {
            // There the FFI's loads are calls of a metamethod.
            scratch.write("expected", expected + "__index ([C])\n");
        } else {
            assert!(frames(&thread).last().unwrap().starts_with("fib ("), "not in a trace");
        }
        assert_matches(&scratch, &thread, "expected");
        thread
    };
    crash("interpreter");
    crash("jit")
}

#[test]
fn a_core_has_each_frame_of_a_recursion_with_the_jit_off_and_on() {
    assert_chain(&crashes_in_a_recursion("luajit"), "^ _start * lua_pcall <main>*");
}

#[test]
fn damage_on_a_lua_stack_ends_it_with_a_reason() {
    let scratch = scripts();
    let running = scratch.start("luajit calls.lua damaged");
    running.until_asleep();
    let thread = &dump(&scratch, running.pid())["threads"][0];
    assert_eq!(thread["reason"], "bad-script-frame");
    assert_chain(thread, "^ _start * method* * innermost*");
}

#[test]
fn an_unknown_version_gives_native_frames_and_one_warning() {
    let scratch = scripts();
    scratch.run("sed 's/LuaJIT 2\\.1/LuaJIT 9.9/g' $(command -v luajit) >next; chmod +x next");
    let running = scratch.start("./next calls.lua");
    running.until_asleep();
    let unspool = env!("CARGO_BIN_EXE_unspool");
    let text = scratch.run(&format!("{unspool} dump {} 2>warnings", running.pid()));
    assert!(text.contains("lua_pcall") && text.contains("unsupported-runtime"), "{text}");
    assert!(!text.contains("innermost"), "{text}");
    let warnings = scratch.read("warnings");
    assert!(warnings.matches("warning:").count() == 1 && warnings.contains("LuaJIT"), "{warnings}");
}

#[cfg(target_arch = "x86_64")]
mod tarantool {
    use unspool_testkit::environment;

    use super::*;
    use crate::lua::tarantool;

    const FIBER: &str =
        "^ coro_init fiber_loop fiber_cxx_invoke lua_fiber_run_f luaT_call lua_pcall";

    #[test]
    fn every_kind_of_call_without_gc64() {
        every_kind_of_call(&tarantool());
    }

    #[test]
    fn a_core_reaches_the_entry_of_its_fiber() {
        assert_chain(&crashes_in_a_recursion(&tarantool()), &format!("{FIBER} <function:*"));
    }

    #[test]
    fn fibers_are_listed_without_symbols() {
        let scratch = scripts();
        let root = environment("tarantool").join("root/usr");
        scratch.build(&format!("strip {}/bin/tarantool -o stripped", root.display()));
        let libraries = format!("LD_LIBRARY_PATH={}/lib/x86_64-linux-gnu", root.display());
        scratch.core_when_ready(&format!("env {libraries} ./stripped fibers.lua"));
        let core = dump(&scratch, "core");
        let parked = core["parked"].as_array().unwrap();

        let title = |fiber: &Value| format!("{} {}", fiber["id"], fiber["name"].as_str().unwrap());
        let mut listed: Vec<_> = parked.iter().map(title).collect();
        let ids = scratch.read("ids");
        let known = ids.lines().filter(|line| !line.ends_with(" running"));
        let mut expected: Vec<_> = known.chain(["1 sched"]).collect();
        listed.sort();
        expected.sort();
        assert_eq!(listed, expected);

        let mut compared = 0;
        for fiber in parked {
            assert_eq!(fiber["complete"], true, "{fiber}");
            let state = if fiber["name"] == "unstarted" { "ready" } else { "suspended" };
            assert_eq!((&fiber["kind"], &fiber["state"]), (&"fiber".into(), &state.into()));
            let file = format!("fiber-{}", fiber["id"]);
            if scratch.path(&file).exists() {
                assert_matches(&scratch, fiber, &file);
                compared += 1;
            }
        }
        assert_eq!(compared, 3);
    }
}
