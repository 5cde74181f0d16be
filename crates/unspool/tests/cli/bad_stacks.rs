//! Stacks that tempt a walker to guess. Every way of taking them must give the same answer.

use unspool_testkit::{Folded, Scratch};

use crate::UNSPOOL;

/// The stacks of `program` from the kernel's walker, and from the native one in each of its uses.
/// The program's last argument is for how many milliseconds it works. With 0, it sleeps.
pub fn taken_every_way(scratch: &Scratch, program: &str) -> Vec<(&'static str, Folded)> {
    let take = |command: String| {
        scratch.run(&format!("{UNSPOOL} {command}"));
        Folded::parse(&scratch.read("out.folded"))
    };
    let record = |name| take(format!("record --backend {name} -o out.folded {program} 200"));
    let mut taken = Vec::from(["bpf", "perf", "ptrace"].map(|name| (name, record(name))));
    let running = scratch.start(&format!("{program} 0"));
    running.until_asleep();
    taken.push(("live", take(format!("dump -o out.folded -p {}", running.pid()))));
    scratch.core_when_ready(&format!("{program} 0"));
    taken.push(("core", take("dump -o out.folded core".into())));
    taken
}

/// Asserts that every stack in `spin` holds `chain`, and is marked for `reason` if there is one.
#[track_caller]
fn all_agree(mode: &str, reason: Option<&str>, chain: &str) {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 -fomit-frame-pointer -fno-toplevel-reorder $W/bad_stacks.c -o bad");
    for (way, stacks) in taken_every_way(&scratch, &format!("./bad {mode}")) {
        let all = stacks.with("spin");
        let right = reason.map_or(all.complete(), |reason| all.incomplete(reason)).with(chain);
        assert!(all.total() > 0 && right.total() == all.total(), "{way}:\n{stacks}");
    }
}

#[test]
fn a_guessed_caller_is_checked_even_if_its_code_is_not_resident() {
    all_agree("decoy", Some("no-unwind-info"), "^ [unknown]* forges spin");
}

#[test]
fn a_true_caller_is_found_even_if_its_code_is_not_resident() {
    all_agree("evicted", None, "^ _start * main remote_caller [unknown]* evicts spin");
}

#[test]
fn a_guess_that_leads_to_data_adds_no_frame() {
    all_agree("data", Some("no-unwind-info"), "^ [unknown]* forges spin");
}

#[test]
fn generated_code_without_a_frame_pointer_ends_the_stack() {
    all_agree("frameless", Some("no-unwind-info"), "^ [unknown]* spin");
}
