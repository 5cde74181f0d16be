//! Samples of running JVMs.

use unspool_testkit::{Folded, Scratch, environment, is_emulated, java};

use super::{call, compiled};
use crate::record::{RECORD, record};

/// Without safepoints of its own, an inlined leaf would count as its caller.
const CALLS: &str = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Calls::spin \
                     -XX:+UnlockDiagnosticVMOptions -XX:+ShowHiddenFrames Calls";

fn calls() -> Scratch {
    let scratch = compiled("Calls");
    let headers = "-I/usr/lib/jvm/default-java/include{,/linux}";
    scratch.build(&format!("gcc -O2 -shared -fPIC {headers} $W/java/calls.c -o libcalls.so"));
    scratch
}

/// Each complete stack in `spin` is the program's own trace, with the C function in its place.
#[track_caller]
fn assert_as_told(scratch: &Scratch, folded: &Folded) {
    let truth = scratch.read("truth");
    let truth = truth.lines().map(|row| row.split_once(' ').unwrap());
    let truth: Vec<_> = truth.map(|(name, line)| (name, line.parse().ok())).collect();
    let spinning = folded.with("Calls.spin*");
    for (frames, _) in &spinning.complete().0 {
        let callers = frames.iter().take_while(|frame| !frame.starts_with("Calls.spin"));
        assert_eq!(callers.filter_map(|frame| call(frame)).collect::<Vec<_>>(), truth);
    }
    let chain = "Calls.main* Calls.throughC* Java_Calls_throughC call_back * Calls.calledBack*";
    folded.assert_chain("Calls.spin*", chain);
}

#[test]
fn samples_are_the_programs_own_trace_in_each_tier() {
    let scratch = calls();
    // Under emulation, the kernel takes many seconds to verify the walker for HotSpot.
    let slow = if is_emulated() { "-Dpause=15000 -Dmillis=5000" } else { "" };
    for options in ["-Xint", "-XX:TieredStopAtLevel=3 -XX:+UseParallelGC", "-XX:+UseG1GC"] {
        assert_as_told(
            &scratch,
            &record(&scratch, &format!("{} {slow} {options} {CALLS}", java())),
        );
    }
}

#[test]
fn ptrace_gives_the_same() {
    let scratch = calls();
    scratch.run(&format!("{RECORD} --backend ptrace -o out.folded {} {CALLS}", java()));
    assert_as_told(&scratch, &Folded::parse(&scratch.read("out.folded")));
}

#[test]
fn a_thousand_frames_are_all_there() {
    let scratch = calls();
    scratch
        .run(&format!("{RECORD} -F 199 -o out.folded {} -Ddepth=1000 -XX:-Inline {CALLS}", java()));
    let folded = Folded::parse(&scratch.read("out.folded"));
    let descents =
        |frames: &[String]| frames.iter().filter(|it| it.starts_with("Calls.descend")).count();
    let spinning = folded.with("Calls.spin*");
    assert!(spinning.total() > 0 && spinning.complete().0.iter().all(|it| descents(&it.0) == 1001));
    folded.assert_chain("Calls.descend*", "Calls.main* * Calls.calledBack*");
}

#[test]
fn a_class_never_gets_the_name_of_one_that_had_its_memory() {
    let scratch = compiled("Reloads");
    for options in ["-Xint", "-Xbatch"] {
        let folded = record(&scratch, &format!("{} -XX:+UseSerialGC {options} Reloads", java()));
        let mut named = std::collections::HashSet::new();
        for (parity, caller) in [(0, "Reloads.even*"), (1, "Reloads.odd*")] {
            for frame in folded.with(caller).0.iter().flat_map(|stack| &stack.0) {
                if let Some(rest) = frame.strip_prefix("Reloads$Twin") {
                    let number: u32 = rest[..3].parse().unwrap();
                    assert_eq!(number % 2, parity, "{options}: {caller} calls {frame}");
                    named.insert(number);
                }
            }
        }
        assert!(named.len() >= 20, "{options}: only {named:?}:\n{folded}");
    }
}

#[test]
fn waits_have_java_frames_and_thread_names() {
    let scratch = compiled("Parked");
    let running = scratch.start(&format!("{} -Xbatch Parked", java()));
    scratch.run(&format!("{RECORD} --off-cpu -d 0.3 -o out.pb.gz -p {}", running.pid()));
    let thread = "--label 'thread=a compiled recursion with a long name'";
    scratch.run(&format!("{} report out.pb.gz {thread} -o out.folded", crate::UNSPOOL));
    let folded = Folded::parse(&scratch.read("out.folded"));
    let chain =
        format!("java.lang.Thread.run* * {}java.lang.Thread.sleep*", "Parked.descend* ".repeat(21));
    assert!(
        folded.total() > 0 && folded.complete().with(&chain).total() == folded.total(),
        "{folded}"
    );

    let profile = std::fs::File::open(scratch.path("out.pb.gz")).unwrap();
    let table = unspool_profile::read(profile, 1 << 30).unwrap().waiters_table(0, 100, None);
    for (kind, function) in [("time to pass", "Parked.descend"), ("a lock", "Parked.lambda$main")] {
        assert!(table.lines().any(|row| row.contains(kind) && row.contains(function)), "{table}");
    }
}

#[test]
fn a_virtual_thread_has_its_carriers_frames_and_says_what_is_frozen() {
    let scratch = compiled("Virtual");
    let newest = std::env::var("UNSPOOL_JAVA").ok();
    let java = newest.unwrap_or_else(|| format!("{}/bin/java", environment("jdk-25").display()));
    let options = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Virtual::spin";
    let folded = record(&scratch, &format!("{java} {options} Virtual"));
    let carrier =
        "java.util.concurrent.ForkJoinWorkerThread.run* * jdk.internal.vm.Continuation.run*";
    let descents = "Virtual.descend* ".repeat(201);
    folded.assert_chain("Virtual.fresh*", &format!("{carrier} * {descents}Virtual.fresh*"));

    let resumed = folded.with("Virtual.spin*").total() - folded.with("Virtual.fresh*").total();
    let frozen =
        folded.incomplete("frozen-frames").with(&format!("{carrier} [frozen* * Virtual.spin*"));
    assert!(resumed >= 20 && frozen.total() * 100 >= resumed * 97, "{folded}");
}

#[test]
fn a_jvm_with_other_tables_is_refused_once() {
    let scratch = calls();
    scratch.run(
        "home=$(dirname $(dirname $(realpath $(which java)))); cp -rs $home jdk
        cp --remove-destination $home/bin/java jdk/bin; cp --remove-destination $home/lib/libjli.so jdk/lib
        rm jdk/lib/server/libjvm.so; cp --remove-destination $home/lib/jvm.cfg jdk/lib
        perl -0777 -pe 's/_orig_pc_offset\\0/_orig_xx_offset\\0/' $home/lib/server/libjvm.so >jdk/lib/server/libjvm.so",
    );
    let said = scratch.run(&format!("{RECORD} -o out.folded jdk/bin/java {CALLS} 2>&1"));
    assert_eq!(said.matches("is not supported, so only its native frames").count(), 1, "{said}");
    let folded = Folded::parse(&scratch.read("out.folded"));
    assert!(folded.incomplete("unsupported-runtime").total() >= 20, "{folded}");
    assert_eq!(folded.with("Calls.*").total() + folded.complete().with("call_back").total(), 0);
}
