//! Programs that are hard to follow, and the other ways to record one.

use serde_json::Value;
use unspool_testkit::{Folded, Receiver, eventually, ruby};

use super::{calls, completed, milliseconds, prepared, recorded, script};
use crate::agent::{Agent, command};

fn oddity(flags: &str, name: &str, time: u32) -> String {
    script(flags, &format!("oddities.rb {name} {}", milliseconds(time)))
}

#[test]
fn code_that_is_moved_and_freed_never_gets_anothers_name() {
    let stacks = recorded(&prepared(), &oddity("", "churn", 1200));
    let number = |text: &str| text.get(..4)?.parse::<u32>().ok();
    let mut named = 0;
    for (frames, weight) in &stacks.0 {
        let calls = calls(frames);
        let Some(at) = calls.iter().position(|it| it.starts_with("Object#lane_")) else { continue };
        let rest = calls[at + 1..].join(";");
        let after = |word| rest.split(word).skip(1).map(number);
        let numbers: Vec<_> = ["Made", "work_", "made_"].into_iter().flat_map(after).collect();
        let lane = calls[at]["Object#lane_".len()..][..1].parse().ok();
        assert!(
            numbers.iter().all(|it| *it == numbers[0] && it.map(|it| it % 7) == lane),
            "{calls:#?}"
        );
        named += if numbers.is_empty() { 0 } else { *weight };
    }
    assert!(named > 0, "{stacks}");
}

#[test]
fn a_forked_child_and_other_ractors_have_their_frames() {
    let scratch = prepared();
    for (name, caller) in [("forks", "Object#in_child*"), ("ractors", "Object#in_ractor*")] {
        let burning = completed(&recorded(&scratch, &oddity("--yjit", name, 150)), "Object#burn*");
        let right = burning.with(&format!("block* * {caller} * Object#spin*"));
        assert_eq!(right.total(), burning.total(), "{burning}");
    }
}

#[test]
fn a_thread_that_starts_with_a_method_in_c_has_that_frame_or_a_reason() {
    let (scratch, program) = (prepared(), oddity("", "sums_in_c", 300));
    let stacks = recorded(&scratch, &program);
    assert!(completed(&stacks, "String#sum").total() > stacks.total() / 2, "{stacks}");
    let stacks = recorded(&scratch, &format!("--backend perf {program}"));
    assert!(stacks.complete().total() < stacks.total() / 3, "{stacks}");

    let running = scratch.start(&oddity("", "sleeps_in_c", 0));
    running.until_asleep();
    scratch.run(&format!("./unspool dump {} -o threads.folded", running.pid()));
    let stacks = Folded::parse(&scratch.read("threads.folded")).complete();
    for method in ["Kernel#sleep", "IO#read"] {
        assert!(stacks.0.iter().any(|(frames, _)| calls(frames) == [method]), "{stacks}");
    }
}

#[test]
fn a_recursion_beyond_the_limit_keeps_its_inner_frames() {
    let burning = recorded(&prepared(), &oddity("", "deep", 100)).with("Object#burn*");
    let cut = burning.incomplete("too-deep").with("Object#deep* Object#spin* Object#burn*");
    assert!(cut.total() > 0 && burning.complete().total() == 0, "{burning}");
}

#[test]
fn allocations_count_under_the_line_that_made_them() {
    let scratch = prepared();
    scratch.run(&format!(
        "./unspool record --alloc -o out.folded {}",
        oddity("--yjit", "allocates", 0)
    ));
    let stacks = Folded::parse(&scratch.read("out.folded"));
    let made = stacks.complete().with("Object#allocates* String#*");
    assert!((20_000_000..60_000_000).contains(&made.total()), "{stacks}");
}

#[test]
fn the_agent_sends_rubys_frames() {
    let (scratch, otlp) = (prepared(), Receiver::new());
    let running = scratch.start(&oddity("--yjit", "steady", 0));
    let flags = format!("-F 199 --report-interval 300ms --otlp {}", otlp.url);
    let _agent = Agent::start(&scratch, command(&scratch, &running, "", &flags));
    let has_frames = |text: &String| text.contains("Object#forever") && text.contains("\"ruby\"");
    eventually("Ruby's frames", || otlp.profiles().iter().map(Value::to_string).find(has_frames));
}

/// perf's copy of such a stack ends before any frame of the interpreter.
#[test]
fn without_bpf_ptrace_takes_over_even_in_a_fiber_and_in_yjits_code() {
    let scratch = prepared();
    for flags in ["", "--yjit"] {
        let running = scratch.start(&oddity(flags, "steady", 0));
        let lesser = "setpriv --bounding-set=-bpf,-sys_admin";
        let (pid, time) = (running.pid(), milliseconds(600));
        scratch
            .run(&format!("{lesser} ./unspool record -F 499 -d {time}ms -p {pid} -o out.folded"));
        let stacks = Folded::parse(&scratch.read("out.folded"));
        assert!(stacks.complete().with("Object#forever* * Object#burn*").total() > 0, "{stacks}");
    }
}

#[test]
fn an_unknown_version_gives_native_frames_and_one_warning() {
    let scratch = prepared();
    let library = scratch.run(&format!("ldd {} | grep -o '/.*libruby[^ ]*'", ruby().display()));
    let elf = unspool_binary::Elf::open(library.trim()).unwrap();
    let version = elf.offset_of(elf.find_symbol("ruby_version").unwrap().address()).unwrap();
    let mut file = elf.bytes().to_vec();
    file[version.0 as usize..][..3].copy_from_slice(b"4.9");
    scratch.write("libruby.so", file);
    // The copy would look for its own libraries beside it.
    let folder = std::path::Path::new(library.trim()).parent().unwrap().display();
    let program =
        format!("{} --disable-gems -e 'i = 0; i += 1 while i < 10_000_000'", ruby().display());
    let variables = format!("LD_PRELOAD=./libruby.so LD_LIBRARY_PATH={folder}");
    let running =
        recorded(&scratch, &format!("env {variables} {program} 2>log")).with("ruby_run_node");
    assert!(running.total() > 0 && running.0.iter().all(|(frames, _)| calls(frames).is_empty()));
    assert_eq!(running.incomplete("unsupported-runtime").total(), running.total(), "{running}");
    assert_eq!(scratch.read("log").matches("Ruby 4.9 is not supported").count(), 1);
}
