//! A profile accounts for its target's CPU time, as the kernel counts that, and for no other's.

use unspool_testkit::{Folded, Running, Scratch};

use super::{RECORD, built, record};

/// A recording of `lives`.
struct Run {
    samples: Folded,
    lost: u64,
    /// The samples that its CPU time is worth.
    due: f64,
}

fn run(scratch: &Scratch, backend: &str, hertz: u32, work: &str) -> Run {
    let flags = format!("--backend {backend} -F {hertz} -o out.folded");
    let used = scratch.run(&format!("{RECORD} {flags} ./lives {work} 2>said"));
    let said = scratch.read("said");
    let lost = said.split_once(" s, ").and_then(|(_, rest)| rest.split_once(" lost"));
    Run {
        samples: Folded::parse(&scratch.read("out.folded")),
        lost: lost.expect(&said).0.replace(',', "").parse().unwrap(),
        due: used.trim().parse::<f64>().unwrap() * f64::from(hertz) / 1e6,
    }
}

impl Run {
    /// A virtual machine's host can take time that the timers count and the kernel's accounts do not.
    #[track_caller]
    fn assert_accounted(&self, samples: u64, slack: f64) {
        let share = samples as f64 / self.due;
        assert!(
            share > 1.0 - slack && share < 1.0 + 2.0 * slack,
            "{samples} samples where {:.0} are due, {} lost:\n{}",
            self.due,
            self.lost,
            self.samples
        );
    }
}

#[test]
fn lives_shorter_than_a_period_get_their_share() {
    let scratch = built("gcc", "lives");
    for (work, hertz) in [("processes 1500 1000", 499), ("threads 3000 500", 200)] {
        let run = run(&scratch, "bpf", hertz, work);
        run.assert_accounted(run.samples.total(), 0.2);
        assert!(run.samples.complete().with("work").total() as f64 > run.due / 2.0);
    }
}

#[test]
fn perf_shows_the_time_of_short_lives_as_not_sampled() {
    let scratch = built("gcc", "lives");
    let run = run(&scratch, "perf", 99, "threads 1000 1000");
    run.assert_accounted(run.samples.total(), 0.15);
    assert!(run.samples.incomplete("not-sampled").total() > 0, "{}", run.samples);
}

#[test]
fn ptrace_shows_the_time_of_short_lives_as_not_sampled() {
    let scratch = built("gcc", "lives");
    for work in ["threads 1000 1000", "processes 1000 1000", "processes 20 50000"] {
        let run = run(&scratch, "ptrace", 99, work);
        run.assert_accounted(run.samples.total(), 0.05);
        assert!(run.samples.incomplete("not-sampled").total() > 0, "{}", run.samples);
    }
}

#[test]
fn a_program_that_keeps_step_with_the_rate_gets_its_share() {
    let run = run(&built("gcc", "lives"), "bpf", 100, "beats 400 2500");
    run.assert_accounted(run.samples.total(), 0.35);
}

#[test]
fn ticks_that_the_kernel_skips_are_lost() {
    // A walk of this stack lasts for several ticks.
    let run = run(&built("gcc", "lives"), "bpf", 19_997, "deep 4000 300000");
    run.assert_accounted(run.samples.total() + run.lost, 0.25);
}

#[test]
fn a_neighbour_is_not_sampled() {
    let scratch = built("gcc", "lives");
    scratch.build("gcc -O2 -pthread $W/shapes.c -o shapes");
    let _neighbour = Running::new(scratch.command("exec ./shapes plain 600000"));
    let samples = record(&scratch, "-F 1999 ./lives processes 100 1000");
    assert!(samples.with("work").total() > 20 && samples.with("spin").total() == 0, "{samples}");
}

#[test]
fn a_running_process_is_sampled_with_the_descendants_that_it_has() {
    let scratch = built("gcc", "lives");
    let server = scratch.start("./lives family");
    for backend in ["bpf", "perf", "ptrace"] {
        let sample = |flags: &str| {
            let target = format!("--backend {backend} {flags} -p {}", server.pid());
            scratch.run(&format!("{RECORD} -F 999 -o out.folded {target}"));
            Folded::parse(&scratch.read("out.folded"))
        };
        let family = sample("-d 1");
        family.assert_chain("child work", "^ _start * main child work");
        family.assert_chain("grandchild", "^ _start * main child grandchild work");
        assert_eq!(sample("-d 0.2 --no-children").total(), 0);
    }
}

#[test]
fn no_children_leaves_a_command_its_threads() {
    let scratch = built("gcc", "lives");
    scratch.build("gcc -O2 -pthread $W/shapes.c -o shapes");
    let command = "sh -c './shapes plain 200; exec ./lives threads 3 100000'";
    for backend in ["bpf", "perf", "ptrace"] {
        scratch.run(&format!("{RECORD} --backend {backend} --no-children -o out.folded {command}"));
        let samples = Folded::parse(&scratch.read("out.folded"));
        samples.assert_chain("work", "start_thread work");
        assert!(samples.with("work").total() * 10 > samples.total() * 8, "{samples}");
    }
}

#[test]
fn unspool_leaves_itself_out_of_its_parents_family() {
    let scratch = built("gcc", "lives");
    let rest = "--backend bpf --wall -d 0.3 -o out.folded -p $$";
    scratch.run(&format!("sleep 600 & {RECORD} {rest}; kill $!"));
    let waits = Folded::parse(&scratch.read("out.folded"));
    assert!(waits.with("clock_nanosleep").total() > 0, "{waits}");
    assert_eq!(waits.with("unspool*").total(), 0, "{waits}");
}
