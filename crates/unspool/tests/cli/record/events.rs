//! `record -e`, against known counts, `strace -c` and `perf stat`.

use unspool_testkit::{Cgroup, Folded, Scratch, is_emulated};

use super::{GO, RECORD, built, during, is_probed, metric, record, save, start};
use crate::{AS_NOBODY, UNSPOOL};

const WRITE: &str = "syscalls:sys_enter_write";
const TARGET: &str = "uprobe:./events:target";
const CALLS: [u64; 4] = [500, 100, 30, 40];

fn by_caller(stacks: &Folded) -> [u64; 4] {
    ["often", "seldom", "in_thread", "in_child"]
        .map(|name| stacks.complete().with(&format!("{name} act")).total())
}

#[test]
fn with_a_period_of_one_each_kind_is_exact_in_threads_and_children() {
    let (scratch, step) = (built("gcc", "events"), "usdt:./events:unspool:step");
    // The guest's kernel is from before Linux 6.12, where a new process needs a moment for its anchor.
    let pause = if is_emulated() { "(sleep 5; exec" } else { "(exec" };
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap().matches("tracefs").count();
    let said = save(
        &scratch,
        &format!(
            "-e {WRITE},page-faults -e {TARGET} -e {step} -c 1 sh -c '{pause} ./events family); true'"
        ),
    );
    assert_eq!(by_caller(&metric(&scratch, WRITE)), [300, 100, 20, 10], "{said}");
    assert_eq!(by_caller(&metric(&scratch, TARGET)), CALLS, "{said}");
    assert_eq!(by_caller(&metric(&scratch, step)), CALLS, "{said}");
    assert!(said.contains("430 100.0%  act\n"), "{said}");
    let faults = metric(&scratch, "page-faults").with("^ _start * main toucher").total();
    assert!((1000..1010).contains(&faults), "{faults}");
    assert!(
        said.contains(&format!("\n670 {TARGET}\n         670 100.0%  act\n"))
            && !said.contains("estimates"),
        "{said}"
    );
    assert_eq!(
        std::fs::read_to_string("/proc/self/mounts").unwrap().matches("tracefs").count(),
        mounts
    );
}

#[test]
fn a_real_program_has_the_counts_of_strace_and_of_perf() {
    let (scratch, work) = (Scratch::new(), "xz -T1 -1 -c $W/calls.c $W/shapes.c >/dev/null");
    let reads = scratch.run(&format!("strace -c -e read -U calls -o peer {work}; tail -1 peer"));
    let faults =
        scratch.run(&format!("perf stat -x ' ' -e page-faults -o peer {work}; tail -1 peer"));
    let [reads, faults] =
        [reads, faults].map(|it| it.split_whitespace().next().unwrap().parse::<u64>().unwrap());
    scratch.run(&format!(
        "{RECORD} -o out.pb.gz -c 1 -e syscalls:sys_enter_read -e page-faults {work}"
    ));
    assert_eq!(metric(&scratch, "syscalls:sys_enter_read").total(), reads);
    let found = metric(&scratch, "page-faults").total();
    assert!(found.abs_diff(faults) < faults / 20, "{found} and {faults}");
}

#[test]
fn a_period_scales_the_weights_and_without_one_a_flood_takes_few_stacks() {
    let scratch = built("gcc", "events");
    let stacks = record(&scratch, &format!("-e {WRITE} -c 1000 ./events flood"));
    assert!(
        (280_000..=300_000).contains(&stacks.total()) && stacks.total().is_multiple_of(1000),
        "{stacks}"
    );
    let said = save(&scratch, &format!("-e {WRITE} ./events flood"));
    let total = metric(&scratch, WRITE).with("flood act").total();
    let taken =
        said.lines().find_map(|line| line.split_once(" samples")).unwrap().0.replace(',', "");
    assert!(total.abs_diff(300_000) < 60_000 && taken.parse::<u32>().unwrap() < 60_000, "{said}");
    assert!(said.contains(&format!("{WRITE} is sampled")), "{said}");
}

#[test]
fn what_is_lost_is_counted() {
    let scratch = built("gcc", "events");
    let command = "sh -c 'kill -STOP $PPID; ./events flood; kill -CONT $PPID'";
    let said = save(&scratch, &format!("-e {WRITE} -c 1 {command}"));
    let lost = said.lines().find_map(|line| line.split_once(" more of ")).expect(&said).0;
    assert_eq!(
        metric(&scratch, WRITE).total() + lost.replace(',', "").parse::<u64>().unwrap(),
        300_000
    );
}

/// A clock takes the path of a hardware counter: the kernel keeps its period.
#[test]
fn time_waits_and_events_go_into_one_profile() {
    let scratch = built("gcc", "events");
    save(&scratch, "--cpu --off-cpu -e cs -c 1 -e cpu-clock ./events spin");
    let under = |name, function| {
        metric(&scratch, name).with(&format!("^ _start * main {function}")).total()
    };
    assert!((100..250).contains(&under("samples", "spin")));
    assert!((200..500).contains(&(under("cpu-clock", "spin") / 1_000_000)));
    assert!(under("off-cpu", "naps") > 90_000 && under("cs", "naps") >= 20);
}

#[test]
fn a_probe_is_put_into_the_recorded_processes_alone() {
    let (scratch, cgroup) = (built("gcc", "events"), Cgroup::new());
    let bystander = scratch.start("sh -c 'mkdir other; cd other; exec ../events family wait'");
    for by_cgroup in [false, true] {
        scratch.run("rm -f go done");
        let target = scratch.start(&format!("{} ./events family wait", cgroup.enter("")));
        let scope = match by_cgroup {
            true => format!("--cgroup {}", cgroup.path.display()),
            false => format!("-p {}", target.pid()),
        };
        assert_eq!(by_caller(&during(&scratch, &format!("-e {TARGET} -c 1 {scope}"), GO)), CALLS);
        assert!(!is_probed(bystander.pid(), "/events"));
    }
    let recorder = start(&scratch, "-e uprobe:libc.so.6:getppid sleep 1");
    assert!(!is_probed(recorder.pid(), "libc.so"));
}

#[test]
fn without_privileges_perf_counts_what_it_may_and_says_what_the_rest_needs() {
    let scratch = built("gcc", "events");
    scratch.run(&format!("chmod 777 . && cp {UNSPOOL} unspool"));
    let record = format!("{AS_NOBODY} ./unspool record -o out.folded");
    scratch.run(&format!("{record} -e page-faults -c 50 ./events spin"));
    let faults = Folded::parse(&scratch.read("out.folded")).with("^ _start * main toucher").total();
    assert!((900..=1100).contains(&faults), "{faults}");
    for event in ["cs", WRITE, TARGET] {
        let output = scratch.try_run(&format!("{record} -e {event} touch ran"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains("use sudo") && !scratch.path("ran").exists(), "{event}: {said}");
    }
}

#[test]
fn what_does_not_exist_is_refused_with_the_nearest_names() {
    let scratch = built("gcc", "events");
    for (flags, message) in [
        ("-e page-fault", "did you mean page-faults"),
        ("-e syscalls:sys_enter_wirte", "did you mean syscalls:sys_enter_write"),
        ("-e sched_switch", "sched:sched_switch"),
        ("-e syscalls:../../x", "there is no such event"),
        ("-e uprobe:./event:target", "there is no file ./event\ndid you mean ./events"),
        ("-e uprobe:./events:targte", "has no function targte\ndid you mean target"),
        ("-e uprobe:./events", "write it as uprobe:FILE:FUNCTION"),
        ("-e uprobe:$W/events.c:target", "cannot read"),
        ("-e uprobe:libc.so.6:strlen", "only chooses among other functions"),
        ("-e usdt:./events:unspool:stop", "did you mean unspool:step"),
        ("-e lock:contention_begin", "could deadlock"),
        ("-e faults -e page-faults", "given twice"),
        ("-e faults -c 0", "--period"),
        ("-e faults --backend ptrace", "cannot count events"),
    ] {
        let output = scratch.try_run(&format!("{RECORD} {flags} touch ran"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(125) && said.contains(message), "{flags}: {said}");
        assert_eq!(scratch.run("ls"), "events\n", "{flags}");
    }
}

#[test]
fn the_list_has_what_can_be_counted_here() {
    let scratch = Scratch::new();
    let list = scratch.run(&format!("{RECORD} -e list"));
    assert!(
        list.contains("\n  page-faults\n") && list.contains(&format!("\n  {WRITE}\n")),
        "{list}"
    );
    let counted = scratch.try_run(&format!("{RECORD} -o out.folded -e instructions true"));
    let is_missing = String::from_utf8_lossy(&counted.stderr).contains("no such hardware counter");
    assert_eq!(
        (list.contains("\n  instructions\n"), !is_missing),
        (counted.status.success(), counted.status.success())
    );
}

#[test]
fn without_a_period_the_perf_back_end_has_the_kernels_total() {
    let (scratch, event) = (Scratch::new(), "syscalls:sys_enter_getppid");
    scratch.write("burst.c", "int getppid(); int main() { for (int i = 1000; i--;) getppid(); }");
    scratch.build("gcc burst.c -o burst");
    for _ in 0..3 {
        let said = save(&scratch, &format!("--backend perf -e {event} ./burst"));
        let lost =
            said.lines().find_map(|line| line.split_once(" more of ")).map_or("0", |it| it.0);
        let lost = lost.replace(',', "").parse::<u64>().unwrap();
        let total = metric(&scratch, event).total();
        assert!(total == 1000 || (total < 1000 && total + lost >= 1000), "{said}");
    }
}

#[test]
fn a_go_function_counts_once_when_its_stack_grows() {
    let scratch = Scratch::new();
    scratch.build("go build -o growth $W/growth/main.go");
    let events = ["small", "medium", "large"].map(|name| format!("uprobe:./growth:main.{name}"));
    let said = save(&scratch, &format!("-e {},page-faults -c 1 ./growth", events.join(",")));
    for event in events {
        // The burst can be over before a busy machine lets unspool run. The ring then fills with copies.
        let stacks = metric(&scratch, &event);
        let explained = stacks.complete().total() + stacks.incomplete("short-copy").total();
        assert_eq!((stacks.total(), explained), (1000, 1000), "{said}");
    }
}

#[test]
fn the_summary_heads_each_table_and_explains_a_period_that_is_never_reached() {
    let scratch = built("gcc", "events");
    let said = save(&scratch, "--cpu -e page-faults -c 500000 ./events spin");
    assert!(said.contains(" samples\n") && said.contains("try a smaller -c"), "{said}");
}
