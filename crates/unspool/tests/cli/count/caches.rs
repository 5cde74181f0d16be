//! The cache simulation, with Callgrind as the oracle.

use unspool_testkit::{Folded, Scratch};

use super::{Graph, OURS, THEIRS, built, count, flow};

const EVENTS: [&str; 9] = ["Ir", "Dr", "Dw", "I1mr", "D1mr", "D1mw", "ILmr", "DLmr", "DLmw"];
const FUNCTIONS: [&str; 7] =
    ["reads", "reads_twice", "conflicts", "straddles", "modifies", "sometimes", "long_code"];

fn memory() -> Scratch {
    built("gcc -O2 -g -static $W/count/memory.c -o memory")
}

#[test]
fn each_line_and_each_call_has_callgrinds_events() {
    let scratch = memory();
    for caches in [
        "--I1=32768,8,64 --D1=32768,8,64 --LL=8388608,16,64",
        "--I1=4096,1,32 --D1=6144,3,128 --LL=65536,2,64",
        "--I1=512,8,64 --D1=1024,8,64 --LL=262144,1,256",
    ] {
        let options =
            format!("-q --instr-atstart=no --compress-pos=no {caches} --callgrind-out-file");
        scratch.run(&format!(
            "{OURS} --sanity-level=2 {options}=ours ./memory; {THEIRS} {options}=theirs ./memory"
        ));
        let [ours, theirs] = ["ours", "theirs"].map(|file| scratch.read(file));
        let described = |text: &str| {
            Vec::from_iter(text.lines().filter(|it| it.contains(" cache: ")).map(str::to_owned))
        };
        assert_eq!(described(&ours), described(&theirs));
        for event in EVENTS {
            let [ours, theirs] = [&ours, &theirs].map(|text| Graph::of_event(text, event));
            // Callgrind takes the lanes of a masked access for instructions.
            if event == "Dw" && cfg!(target_arch = "x86_64") {
                assert_eq!(ours.own["masked"], 2 * 300);
            }
            // Only the stack lies elsewhere, and each round uses a line or two of that.
            let slack = if event.starts_with("D1") || event.contains('L') { 8 } else { 0 };
            let check = |what: &str, ours: u64, theirs: u64| {
                assert!(
                    ours.abs_diff(theirs) <= slack,
                    "{caches}: {event} of {what}: {ours}, not {theirs}"
                );
            };
            assert!(theirs.total > 100, "{event}");
            for function in FUNCTIONS {
                check(function, ours.inclusive(function), theirs.inclusive(function));
            }
            // Callgrind loses a line with as much code as `long_code` has.
            let is_compared = |function: &str| FUNCTIONS[..6].contains(&function);
            for (line, &cost) in theirs.lines.iter().filter(|(it, _)| is_compared(&it.0)) {
                check(&format!("{line:?}"), ours.lines[line], cost);
            }
        }
    }
}

#[test]
fn other_formats_have_each_event_as_a_metric() {
    let scratch = memory();
    scratch.run(
        "./unspool count --cache-sim=yes --instr-atstart=no --toggle-collect reads_twice \
         --metric D1mr -o a.folded -o a.pb.gz -o callgrind.out ./memory",
    );
    let reads = |folded: &str| Folded::parse(folded).with("all reads_twice reads").total();
    // Two rounds of two passes, which also push the return address out of the first level.
    assert!((4 * 4096..4 * 4096 + 8).contains(&reads(&scratch.read("a.folded"))));
    for file in ["a.pb.gz", "callgrind.out"] {
        let folded = scratch.run(&format!("./unspool report {file} --metric DLmr -o -"));
        let misses = Folded::parse(&folded).total();
        assert!((2 * 4096..2 * 4096 + 8).contains(&misses), "{file}: {misses}");
    }
}

#[test]
fn faults_stubs_and_threads_keep_paths_and_lines_in_step() {
    let scratch = flow();
    for mode in ["signals", "threads", "fork"] {
        count(&scratch, &format!("--cache-sim=yes --collect-systime=nsec ./flow {mode}")).clean();
        scratch.run(&format!(
            "./unspool count --cache-sim=yes -o a.pb.gz -o callgrind.out ./flow {mode}"
        ));
        for event in ["Dr", "Dw", "I1mr", "D1mw"] {
            let paths = scratch.run(&format!("./unspool report a.pb.gz --metric {event} -o -"));
            let graph = Graph::of_event(&scratch.read("callgrind.out"), event);
            assert_eq!(Folded::parse(&paths).total(), graph.total, "{mode} {event}");
        }
    }
}

#[test]
fn a_cache_that_cannot_exist_is_refused() {
    let scratch = built("true");
    for (geometry, cause) in [
        ("32768,8", "SIZE,WAYS,LINE"),
        ("32k,8,64", "not a whole number"),
        ("32768,-8,64", "not a whole number"),
        ("32768,0,64", "at least one way"),
        ("32768,8,0", "line size"),
        ("32768,8,48", "line size"),
        ("0,8,64", "from 2 to"),
        ("1099511627776,8,64", "from 2 to"),
        ("49152,8,64", "number of sets"),
        ("32769,8,64", "number of sets"),
        ("32768,18446744073709551615,64", "number of sets"),
    ] {
        let output = scratch.try_run(&format!("./unspool count --D1={geometry} echo ran"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains(cause) && said.contains(&format!("--D1={geometry}")), "{said}");
        assert!(output.status.code() == Some(125) && output.stdout.is_empty());
    }
}
