//! Callgrind's options for what goes into which file, and how it is spelled there.

use std::collections::BTreeMap;

use unspool_testkit::{Folded, Scratch};

use super::{Graph, OURS, THEIRS, harnessed};

/// Runs both tools, and returns the names of the files that hold anything, which must be the same.
#[track_caller]
fn both(scratch: &Scratch, arguments: &str) -> Vec<String> {
    let [ours, theirs] = [(OURS, "ours"), (THEIRS, "theirs")].map(|(tool, folder)| {
        scratch.run(&format!(
            "rm -rf {folder}; mkdir {folder}
             {tool} -q --compress-pos=no --callgrind-out-file={folder}/out {arguments} 2>/dev/null &&
             find {folder} -type f -size +0 -printf '%f\n' | sort"
        ))
    });
    assert_eq!(ours, theirs);
    ours.lines().map(str::to_owned).collect()
}

fn lines_with(text: &str, starts: &[&str]) -> Vec<String> {
    let lines = text.lines().filter(|line| starts.iter().any(|start| line.starts_with(start)));
    lines.map(str::to_owned).collect()
}

#[test]
fn each_thread_has_its_own_files_and_dumps() {
    let scratch = harnessed();
    for caches in ["no", "yes"] {
        let files = both(
            &scratch,
            &format!("--separate-threads=yes --cache-sim={caches} ./harnessed threads"),
        );
        assert_eq!(files, ["out-01", "out-02", "out.1-02"]);
        for (file, calls) in files.iter().zip([50, 40, 10]) {
            let [ours, theirs] = ["ours", "theirs"].map(|it| scratch.read(&format!("{it}/{file}")));
            let heading = ["part:", "thread:", "desc: Trigger", "events:"];
            assert_eq!(lines_with(&ours, &heading), lines_with(&theirs, &heading));
            for event in if caches == "yes" { &["Ir", "Dw"][..] } else { &["Ir"] } {
                let [ours, theirs] = [&ours, &theirs].map(|text| Graph::of_event(text, event));
                assert_eq!(ours.callers("work"), [("take_turns", calls)]);
                assert_eq!([ours.own["work"], ours.inclusive("work")], [theirs.own["work"]; 2]);
            }
        }
    }
}

#[test]
fn call_paths_name_their_threads() {
    let scratch = harnessed();
    scratch.run("./unspool count --separate-threads=yes -o a.pb.gz ./harnessed threads");
    let [first, second] = [1, 2].map(|thread| {
        let folded =
            scratch.run(&format!("./unspool report a.pb.gz --label 'thread=thread {thread}' -o -"));
        Folded::parse(&folded).with("take_turns work").total() as f64
    });
    assert!((2.99..3.0).contains(&(second / first)), "{first} {second}");
}

#[test]
fn combined_dumps_are_parts_of_one_file() {
    let scratch = harnessed();
    assert_eq!(both(&scratch, "--combine-dumps=yes ./harnessed dumps"), ["out"]);
    let [ours, theirs] = ["ours/out", "theirs/out"].map(|file| scratch.read(file));
    let heading = ["version:", "cmd:", "part:", "desc: Trigger", "positions:", "events:"];
    assert_eq!(lines_with(&ours, &heading), lines_with(&theirs, &heading));
    // A second run replaces the file.
    scratch.run(&format!(
        "{OURS} --combine-dumps=yes --callgrind-out-file=ours/out ./harnessed dumps 2>log"
    ));
    let total = Folded::parse(&scratch.run("./unspool report ours/out -o -")).total();
    assert!(scratch.read("log").contains(&format!("Collected : {total}\n")));
}

#[test]
fn every_spelling_reads_the_same() {
    let scratch = harnessed();
    let annotated = |options: &str| {
        scratch.run(&format!("{OURS} -q {options} --callgrind-out-file=out ./harnessed sleeps"));
        scratch
            .run("callgrind_annotate --inclusive=yes --threshold=100 out 2>&1 | grep -v PID | sort")
    };
    let plain = annotated("");
    assert!(plain.contains("usleep(5000)"), "{plain}");
    for (options, sign) in [
        ("--compress-strings=no", "\nfn=sleeps\n"),
        ("--compress-pos=yes", "\n+1 "),
        ("--dump-instr=yes --compress-pos=yes", "\npositions: instr line\n"),
        ("--dump-line=no", "\npositions: line\n"),
    ] {
        assert_eq!(annotated(options), plain, "{options}");
        assert!(scratch.read("out").contains(sign), "{options}");
    }
}

#[test]
fn instructions_have_the_addresses_that_callgrind_gives_them() {
    let scratch = harnessed();
    both(&scratch, "--dump-instr=yes --dump-line=no --compress-strings=no ./harnessed work 77");
    let [ours, theirs] = ["ours/out", "theirs/out"].map(|file| {
        // Callgrind has a row for each block that holds the instruction.
        let (text, mut costs) = (scratch.read(file), BTreeMap::<String, u64>::new());
        let rows = text.split_once("\nfn=work\n").unwrap().1.lines();
        for (address, cost) in rows.map_while(|row| row.strip_prefix("0x")?.split_once(' ')) {
            *costs.entry(address.to_owned()).or_default() += cost.parse::<u64>().unwrap();
        }
        costs
    });
    assert!(ours.len() > 5);
    assert_eq!(ours, theirs);
}

#[test]
fn system_calls_are_counted_and_timed() {
    let scratch = harnessed();
    for (unit, slept) in [("yes", 20), ("usec", 20_000), ("nsec", 20_000_000)] {
        both(&scratch, &format!("--collect-systime={unit} ./harnessed sleeps"));
        let [ours, theirs] = ["ours/out", "theirs/out"].map(|file| scratch.read(file));
        assert_eq!(lines_with(&ours, &["events:"]), lines_with(&theirs, &["events:"]));
        let calls = [&ours, &theirs].map(|it| Graph::of_event(it, "sysCount").inclusive("sleeps"));
        assert_eq!(calls, [4, 4]);
        let time = Graph::of_event(&ours, "sysTime").inclusive("sleeps");
        assert!((slept..1000 * slept).contains(&time), "{unit}: {time}");
    }
}
