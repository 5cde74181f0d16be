//! Each shape of stack is complete, or says why not.

use unspool_testkit::{Folded, Scratch, is_emulated};

use super::{RECORD, built, record};

fn shape(mode: &str) -> Folded {
    record(&built("gcc -g", "shapes"), &format!("./shapes {mode} 200"))
}

fn oddity(mode: &str) -> Folded {
    record(&built("gcc", "oddities"), &format!("./oddities {mode} 200"))
}

#[test]
fn compiled_frames_of_every_shape() {
    let deep = format!("main {}spin", "recurse ".repeat(1000));
    let scratch = built("gcc -g", "shapes");
    for (mode, chain) in [
        ("inline", "main inliner inlined_a inlined_b spin"),
        ("deep", &deep),
        ("big", "main frame_1m frame_72k spin"),
        ("realign", "main realigned spin"),
        ("noreturn", "main ends_in_call never_returns spin"),
        ("signal", "main interrupted * handler spin"),
        ("callback", "main sorter * compare spin"),
        ("jit", "main jit_caller jitted spin"),
    ] {
        record(&scratch, &format!("./shapes {mode} 150"))
            .assert_chain("spin", &format!("^ _start * {chain}"));
    }
}

#[test]
fn samples_in_the_plt_and_the_vdso() {
    let scratch = built("gcc", "shapes");
    scratch.build("gcc -O2 -fno-pic -no-pie $W/endless_plt.c -o plt");
    record(&scratch, "./plt").assert_chain("endless@plt", "^ _start * main endless@plt");
    let samples = record(&scratch, "./shapes vdso 200");
    samples.assert_chain("clock_gettime __*", "^ _start * main vdso_caller clock_gettime");
}

#[test]
fn musls_loader_has_its_root_wherever_the_arguments_lie() {
    let scratch = Scratch::new();
    scratch.write("empty.c", "int main(void) {}");
    scratch.build("musl-gcc empty.c -o empty");
    // In one run of five, the pointers to these reach into the next page.
    let runs = "set -- $(seq 100); for run; do ./empty $@; done";
    let hertz = if is_emulated() { 999 } else { 19999 };
    let loading = record(&scratch, &format!("-F {hertz} -- sh -c '{runs}'")).with("__dls3");
    let (all, complete) = (loading.total(), loading.complete().total());
    assert!(all >= 20 && complete * 100 >= all * 95, "{complete} of {all}: {loading}");
}

#[test]
fn assembly_with_a_cfa_in_a_register_or_a_slot() {
    let chain = "^ _start * main cfa_in_register clobbers_registers both cfa_in_slot spin";
    oddity("assembly").assert_chain("spin", chain);
}

#[test]
fn vfork_has_its_caller_and_its_kernel_frames() {
    let samples = oddity("vfork").with("forker");
    samples.assert_chain("forker", "^ _start * main forker");
    assert!(samples.with("forker vfork * kernel_clone_[k]").total() > 0, "{samples}");
}

/// The real setting is the whole machine's, so unspool is shown another.
#[test]
fn a_kernel_stack_that_reaches_the_limit_is_marked() {
    let scratch = built("gcc", "oddities");
    scratch.run(&format!(
        "echo 4 >limit && unshare --mount sh -c 'mount --bind limit /proc/sys/kernel/perf_event_max_stack \
         && {RECORD} --backend bpf -o out.folded ./oddities vfork 200'"
    ));
    let cloning = Folded::parse(&scratch.read("out.folded")).with("copy_process_[k]");
    assert!(cloning.total() > 0 && cloning.complete().total() == 0, "{cloning}");
}

#[test]
fn a_fibers_entry_is_a_root() {
    oddity("fiber").assert_chain("spin", "fiber spin");
}

#[test]
fn three_thousand_frames_are_walked_in_the_kernel() {
    let scratch = built("gcc", "oddities");
    let summary =
        scratch.run(&format!("{RECORD} --backend bpf -o out.folded ./oddities deep 400 2>&1"));
    let samples = Folded::parse(&scratch.read("out.folded"));
    samples.assert_chain("spin", &format!("^ _start * main {}spin", "recurse ".repeat(3001)));
    let (before, _) = summary.split_once("% of walks finished in the kernel").expect(&summary);
    let share: f64 = before.rsplit(' ').next().unwrap().parse().unwrap();
    assert!(share > 50.0, "{summary}");
}

#[test]
fn what_cannot_be_walked_says_why_and_invents_nothing() {
    for (samples, reason, chain) in [
        (shape("smashed"), "zero-return-address", "^ smasher spin"),
        (oddity("abyss"), "too-deep", "^ recurse recurse"),
        (oddity("knot"), "loop", "^ ties_knot* * spin"),
        (oddity("frameless"), "no-unwind-info", "^ [unknown]* spin"),
    ] {
        let marked = samples.with("spin").incomplete(reason).with(chain).total();
        assert!(marked >= 20 && marked == samples.with("spin").total(), "{reason}:\n{samples}");
    }
}

#[test]
fn reused_addresses_are_named_from_the_jitdump_of_their_time() {
    let samples = oddity("jitdump");
    samples.assert_chain("early", "^ _start * main logs_code tier_10 early spin");
    samples.assert_chain("late", "^ _start * main logs_code tier_11 late spin");
}

#[test]
fn replaced_code_never_takes_its_successors_name_from_a_perf_map() {
    let samples = record(&built("gcc", "oddities"), "./oddities perf-map 600");
    let count = |chain| samples.with(chain).total();
    assert!(count("tier_10 early") > 20 && count("tier_11 late") > 20, "{samples}");
    assert_eq!((count("tier_11 early"), count("tier_10 late")), (0, 0), "{samples}");
}

#[test]
fn a_static_musl_program_which_has_no_unwind_information_in_its_library() {
    let scratch = built("musl-gcc -static -DNO_DLOPEN", "shapes");
    // On arm64, `_start` leaves no frame.
    record(&scratch, "./shapes plain 150").assert_chain("spin", "main outer inner spin");
    record(&scratch, "./shapes orphan 150").assert_chain("spin", "worker outer inner spin");
    record(&scratch, "./shapes signal 150").assert_chain("spin", "main interrupted * handler spin");
}

/// No toolchain splits stacks on arm64.
#[cfg(target_arch = "x86_64")]
#[test]
fn split_stacks() {
    for compiler in ["gcc", "clang"] {
        let scratch = built(&format!("{compiler} -fsplit-stack -fuse-ld=gold"), "shapes");
        let samples = record(&scratch, "./shapes deep 300");
        samples.assert_chain("spin", "^ _start * main * recurse __morestack * spin");
    }
}
