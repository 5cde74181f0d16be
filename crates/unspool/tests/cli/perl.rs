//! Perl's frames in `record` and `dump`, against its own `caller`. The lab runs the tests whose names
//! start with `any_` on other builds.

use std::collections::BTreeSet;

use unspool_testkit::{Folded, Scratch, is_emulated, perl};

use crate::UNSPOOL;
use crate::record::metric;

const LOOP: &str = "Perl_runops_standard";

/// By the design of `calls.pl`: what follows each loop that runs Perl frames, after the outermost.
const ENTRIES: &str = "main::compare main::by_name main::__ANON__ Tied::isa Overloaded::text \
                       (eval) (eval) main::in_defer main::in_format";

/// The command `perl`, with the module that paces a workload.
fn paced(perl: &str) -> String {
    format!("{perl} -I$W/perl -MWork={}", if is_emulated() { 8.0 } else { 0.25 })
}

fn recorded(scratch: &Scratch, perl: &str, arguments: &str) -> Folded {
    let rate = if is_emulated() { 97 } else { 999 };
    scratch.run(&format!(
        "{UNSPOOL} record -F {rate} -o out.folded -- {} {arguments} 2>log",
        paced(perl)
    ));
    Folded::parse(&scratch.read("out.folded"))
}

fn dumped(scratch: &Scratch, target: impl std::fmt::Display) -> Folded {
    scratch.run(&format!("{UNSPOOL} dump {target} -o threads.folded"));
    Folded::parse(&scratch.read("threads.folded"))
}

fn is_perl(frame: &str) -> bool {
    frame.ends_with(')') && frame.contains(" (")
}

fn name(frame: &str) -> &str {
    frame.split(" (").next().unwrap()
}

fn calls(frames: &[String]) -> Vec<&str> {
    frames.iter().map(String::as_str).filter(|frame| is_perl(frame)).collect()
}

/// Checks the stacks that end in the workload's leaf against those that it wrote down.
#[track_caller]
fn assert_as_caller(scratch: &Scratch, stacks: &Folded) {
    let (inside, mut found) = (stacks.with("main::leaf*"), BTreeSet::new());
    let written = scratch.read("expected.txt");
    let expected: BTreeSet<_> = written.lines().map(str::to_owned).collect();
    let (complete, all) = (inside.complete(), inside.total());
    assert!(all - complete.total() <= all / 10, "{inside}");
    for (frames, _) in &complete.0 {
        let calls = calls(frames);
        // Code that has been freed since the sample has lost its place.
        let is_late = frames.iter().any(|it| it == "(eval)" || it.contains("::") && !is_perl(it));
        let leaf = calls.iter().position(|frame| name(frame) == "main::leaf");
        let Some(leaf) = leaf.filter(|_| !is_late) else { continue };
        // The leaf can be on another of its lines.
        let callers = calls[..leaf].join(";") + ";main::leaf (";
        assert!(expected.iter().any(|it| it.starts_with(&callers)), "{callers}\nnot in\n{written}");
        found.insert(calls[..=leaf].join(";"));
        assert_between_native_frames(frames);
    }
    assert!(found.is_superset(&expected), "{found:#?}\nlacks some of\n{written}");
}

#[track_caller]
fn assert_between_native_frames(frames: &[String]) {
    let names: Vec<_> = frames.iter().map(|frame| name(frame)).collect();
    let Some(start) = names.iter().position(|&it| it == "main::entry") else { return };
    let starts =
        (start..frames.len()).filter(|&at| is_perl(&frames[at]) && !is_perl(&frames[at - 1]));
    let (hosts, entries): (Vec<_>, Vec<_>) = starts.map(|at| (names[at - 1], names[at])).unzip();
    assert_eq!(entries.join(" "), ENTRIES, "{names:?}");
    assert!(hosts.iter().all(|&host| host == LOOP), "{names:?}");
    let landmarks = format!(
        "main::in_tie* * Perl_sv_does_sv * Perl_call_sv {LOOP} Tied::isa* * Perl_amagic_call \
         {LOOP} * {LOOP} Overloaded::text* * Perl_despatch_signals * {LOOP} (eval)* * \
         main::handler* * Perl_call_sv {LOOP} (eval)* Doomed::DESTROY*"
    );
    assert_eq!(Folded(vec![(frames.to_vec(), 1)]).with(&landmarks).total(), 1, "{names:?}");
    let innermost = names.iter().rposition(|&it| it == "main::in_format").unwrap();
    assert!(!names[innermost..].contains(&LOOP), "{names:?}");
}

fn check_samples(perl: &str) {
    let scratch = Scratch::new();
    assert_as_caller(&scratch, &recorded(&scratch, perl, "$W/perl/calls.pl"));
}

#[test]
fn any_build_in_samples() {
    check_samples(&perl());
}

#[test]
fn as_a_library_and_handed_from_perf_to_ptrace() {
    let scratch = Scratch::new();
    let perl = "/usr/bin/perl5.*-linux-gnu";
    assert!(scratch.run(&format!("ldd {perl}")).contains("libperl"));
    check_samples(perl);
    scratch.run(&format!("cp {UNSPOOL} unspool && cp -r $W/perl . && chmod -R a+rwX ."));
    let record = format!("./unspool record -F 499 -o out.folded {} ./perl/calls.pl", paced(perl));
    scratch.run(&format!("W=.; {} {record}", crate::AS_NOBODY));
    assert_as_caller(&scratch, &Folded::parse(&scratch.read("out.folded")));
}

#[test]
fn any_build_at_rest_in_a_snapshot_a_wait_and_a_core() {
    let scratch = Scratch::new();
    let running = scratch.start_with_cores(&format!("{} $W/perl/calls.pl", perl()));
    running.until_asleep();
    assert_as_caller(&scratch, &dumped(&scratch, running.pid()));
    scratch.run(&format!("{UNSPOOL} record --off-cpu -d 0.2s -p {} -o out.folded", running.pid()));
    assert_as_caller(&scratch, &Folded::parse(&scratch.read("out.folded")));
    scratch.abort(running);
    assert_as_caller(&scratch, &dumped(&scratch, "core"));
}

#[test]
fn any_sub_that_takes_a_freed_ones_place_has_its_own_name() {
    let stacks = recorded(&Scratch::new(), &perl(), "$W/perl/churn.pl 600");
    let mut named = BTreeSet::new();
    for (frames, _) in &stacks.with("main::rest* Made*").0 {
        let at = frames.iter().position(|frame| frame.starts_with("Made")).unwrap();
        let number: u32 = frames[at][4..8].parse().unwrap();
        let own = format!("Made{number}::made{number}");
        assert!(
            [format!("{own} (file{number}:{number})"), own].contains(&frames[at]),
            "{frames:?}"
        );
        assert_eq!(name(&frames[at - 1]), format!("main::rest{}", number % 7), "{frames:?}");
        named.insert(number);
    }
    assert!(named.len() >= 10, "{stacks}");
}

#[test]
fn any_loop_that_runs_no_frame_is_passed_over() {
    let stacks = recorded(&Scratch::new(), &perl(), "$W/perl/idle_loops.pl");
    let folded = format!("{LOOP} * Perl_amagic_call {LOOP} (eval)* main::__ANON__* main::spin*");
    stacks.with("main::folds*").assert_chain("main::spin*", &folded);
    let jumped = format!("Perl_call_sv {LOOP} * {LOOP} main::__ANON__* main::spin*");
    stacks.with("main::jumps*").assert_chain("main::spin*", &jumped);
    let handled = format!("{LOOP} Perl_despatch_signals * {LOOP} (eval)* main::spin*");
    stacks.with("main::signals*").assert_chain("main::spin*", &handled);
}

/// `threads::shared` makes another interpreter the thread's current one while it works.
#[test]
fn work_on_shared_data_keeps_its_callers() {
    let script = "use threads; use threads::shared; my %hash :shared; \
        sub fill { do { $hash{$_ % 9} = $_ for 1 .. 9999 } while (times)[0] < 0.6; spin() } \
        threads->create(\\&fill)->join";
    let stacks = recorded(&Scratch::new(), "/usr/bin/perl", &format!("-e '{script}'"));
    let sets = stacks.with("start_thread * Perl_mg_set");
    let (complete, chain) = (sets.complete(), format!("{LOOP} (eval)* main::fill* * Perl_mg_set"));
    assert!(complete.total() >= 20 && complete.total() * 2 > sets.total(), "{stacks}");
    assert_eq!(complete.with(&chain).total(), complete.total(), "{complete}");
}

#[test]
fn allocations_count_under_the_line_that_made_them() {
    let scratch = Scratch::new();
    scratch.write(
        "big.pl",
        "sub fill {\npush @kept, 'x' x (100_000 + $_) for 1 .. 500 }\nfill();spin()",
    );
    scratch.run(&format!(
        "{UNSPOOL} record --alloc -o out.pb.gz -- {} big.pl",
        paced("/usr/bin/perl")
    ));
    let stacks = metric(&scratch, "alloc_space");
    let is_due = |(frames, _): &&(Vec<String>, u64)| {
        calls(frames) == ["<main> (big.pl:3)", "main::fill (big.pl:2)"]
    };
    assert!(stacks.0.iter().filter(is_due).map(|it| it.1).sum::<u64>() > 25_000_000, "{stacks}");
}

#[test]
fn a_recursion_beyond_the_limit_keeps_its_inner_frames() {
    let script = "sub deep { $_[0] ? deep($_[0] - 1) : spin() } deep(3000)";
    let stacks = recorded(&Scratch::new(), "/usr/bin/perl", &format!("-e '{script}'"));
    let cut = stacks.incomplete("too-deep").with(&format!("{LOOP} main::deep* * main::spin*"));
    assert!(cut.total() >= 20 && stacks.complete().with("main::spin*").total() == 0, "{stacks}");
    let depth = |frames: &[String]| frames.iter().filter(|it| name(it) == "main::deep").count();
    assert!(cut.0.iter().all(|(frames, _)| (2040..2048).contains(&depth(frames))), "{cut}");
}

#[test]
fn an_unknown_version_gives_native_frames_and_one_warning() {
    let (scratch, elf) = (Scratch::new(), unspool_binary::Elf::open("/usr/bin/perl").unwrap());
    let mut file = elf.bytes().to_vec();
    file[elf.offset_of(elf.find_symbol("PL_version").unwrap().address()).unwrap().0 as usize] = 98;
    scratch.run("cp /usr/bin/perl perl");
    scratch.write("perl", file);
    let stacks = recorded(&scratch, "./perl", "-e 'spin()'").with(LOOP);
    assert!(stacks.total() >= 20 && stacks.0.iter().all(|(frames, _)| calls(frames).is_empty()));
    let marked = stacks.incomplete("unsupported-runtime").total();
    assert!(marked * 2 > stacks.total() && stacks.complete().total() == 0, "{stacks}");
    assert_eq!(scratch.read("log").matches("Perl 5.98 is not supported").count(), 1);
}
