//! `perf.data` and the text of `perf script`, as perf writes them. perf itself is the oracle.

use serde_json::Value;
use unspool_testkit::{Folded, Scratch, damaged, damaged_text};

use super::{assert_ends, run, run_json};
use crate::UNSPOOL;

const PLAIN: &str = "^ _start * main outer inner spin";

/// `perf.data` of `shapes`. perf's cache of programs is in the folder.
fn recorded(compiler_flags: &str, perf_flags: &str, command: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build(&format!("gcc -O2 -g -pthread {compiler_flags} $W/shapes.c -o shapes"));
    let record = "HOME=$PWD perf record -q -o perf.data -e cpu-clock -F 997";
    scratch.run(&format!("{record} {perf_flags} -- {command}"));
    scratch
}

fn stacks(scratch: &Scratch, file: &str) -> Folded {
    Folded::parse(&scratch.run(&format!("HOME=$PWD {UNSPOOL} report {file} -o -")))
}

fn perfs_count(scratch: &Scratch, filter: &str) -> u64 {
    scratch
        .run(&format!("perf script -G -F comm,event,ip,sym | grep -c '{filter}'"))
        .trim()
        .parse()
        .unwrap()
}

#[test]
fn copied_stacks_are_unwound_through_forks_and_execs() {
    let command =
        "sh -c './shapes plain 150; ./shapes deep 100; head -c 30M /dev/urandom >/dev/null'";
    let scratch = recorded("-fomit-frame-pointer -no-pie", "--call-graph dwarf", command);
    let samples = stacks(&scratch, "perf.data");
    assert_eq!(samples.total(), perfs_count(&scratch, "cpu-clock"));
    samples.assert_chain("outer", PLAIN);
    assert!(samples.incomplete("short-copy").with("recurse recurse").total() > 20, "{samples}");
    assert!(samples.with("read * vfs_read_[k]").total() > 0, "{samples}");

    let report = run_json(&scratch, "report perf.data --label process=shapes --time ..1h");
    assert_eq!(report["total"], perfs_count(&scratch, "^ *shapes "));
    assert!((report["period_seconds"].as_f64().unwrap() * 997.0 - 1.0).abs() < 0.01, "{report}");
    assert!(report["title"].as_str().unwrap().starts_with("sh -c ./shapes"), "{report}");
}

#[test]
fn a_pipe_and_a_compressed_file_are_read() {
    for flags in ["-z", "--buildid-mmap", "-B -N", "-o - >perf.data"] {
        let scratch = recorded("", &format!("--call-graph dwarf {flags}"), "./shapes plain 100");
        let samples = stacks(&scratch, "perf.data");
        samples.assert_chain("outer", PLAIN);
        scratch.run("gzip <perf.data >packed");
        assert_eq!(stacks(&scratch, "- <packed").0, samples.0, "{flags}");
    }
}

#[test]
fn frame_pointers_and_the_text_of_perf_script_give_the_same_stacks() {
    let scratch = recorded("-fno-omit-frame-pointer", "-g", "./shapes plain 200");
    let (chain, all) = ("main outer inner spin", perfs_count(&scratch, "cpu-clock"));
    let leaves =
        scratch.run("perf script -F ip,sym | grep -c ' inner$'").trim().parse::<u64>().unwrap();
    assert!(run(&scratch, "report perf.data").contains("perf followed frame pointers"));
    assert_eq!(stacks(&scratch, "perf.data").with("main outer inner").total(), leaves);
    let own = stacks(&scratch, "perf.data").with(chain).total();
    for flags in [
        "",
        "--header --ns -F +pid",
        "-F comm,tid,time,ip,sym",
        "--show-task-events",
        "-F +srcline",
    ] {
        scratch.run(&format!("perf script {flags} >text"));
        let samples = stacks(&scratch, "text");
        assert_eq!(
            (samples.total(), samples.with(chain).total()),
            (all, own),
            "{flags}:\n{samples}"
        );
    }
    scratch.run(r"perf script >text; sed 's/$/\r/; s/\t/    /' text >pasted; perf script -G >flat");
    assert_eq!(stacks(&scratch, "pasted").0, stacks(&scratch, "text").0);
    assert_eq!(stacks(&scratch, "flat").with("^ spin").total(), perfs_count(&scratch, " spin$"));
    scratch.run("grep -m 50 -B 999 ' inner+' text | head -c -9 >cut");
    assert_ends(&scratch, "report cut", 2, "cut short");
    let start =
        "a 1 1.000000: cpu-clock:\n\t 10 f@plt+0x1 (/lib/c.so)\n\t 20 g@@V_2.3+0x1 (/lib/c.so)\n";
    for end in ["\t  ", "\t 30", "\t 30 mai", "\na 1 1.100000: cpu"] {
        scratch.write("cut", format!("{start}{end}"));
        assert_ends(&scratch, "report cut", 2, "cut short");
    }
    scratch.write("whole", format!("{start}\n"));
    assert_eq!(stacks(&scratch, "whole").with("^ g f@plt").total(), 1);

    let sound: String =
        scratch.read("text").lines().take(40).map(|line| format!("{line}\n")).collect();
    damaged_text(&sound, 300, |text| drop(unspool_profile::read(text.as_bytes(), 1 << 20)));
}

#[test]
fn each_event_is_a_metric() {
    let scratch = recorded("", "-e page-faults/period=1/ -g", "./shapes plain 100");
    scratch.run("perf script >text");
    let [data, text] = ["perf.data", "text"].map(|file| {
        let report = run_json(&scratch, &format!("report {file} --metric page-faults/period=1/"));
        (report["total"].clone(), report["metrics"].as_array().map(Vec::len))
    });
    assert_eq!(data, (Value::from(perfs_count(&scratch, "page-faults")), Some(3)));
    assert_eq!(text, data);
}

#[test]
fn a_program_that_was_rebuilt_is_never_taken_for_the_recorded_one() {
    for (flags, is_cached) in [("", true), ("-N", false), ("-N -B", false)] {
        let scratch = recorded("", &format!("--call-graph dwarf {flags}"), "./shapes plain 100");
        // perf's cache has a hard link, so the program is replaced and not overwritten.
        scratch.run("mkdir old; mv shapes old");
        scratch.build("gcc -O1 -g -pthread $W/shapes.c -o shapes");
        let samples = stacks(&scratch, "perf.data");
        assert_eq!(samples.with("spin").total() > 0, is_cached, "{flags}:\n{samples}");
        if flags == "-N" {
            assert!(samples.incomplete("missing-file").total() > 20, "{samples}");
            assert_ends(&scratch, "report perf.data", 0, "found no file for");
            stacks(&scratch, "perf.data --debug-dir old").assert_chain("outer", PLAIN);
        }
    }
}

#[test]
fn the_perf_map_of_an_earlier_process_names_nothing() {
    for ending in ["exec ./shapes jit 100", "./shapes jit 100; true"] {
        let scratch =
            recorded("", "--call-graph dwarf -k CLOCK_MONOTONIC", &format!("sh -c '{ending}'"));
        let pid = scratch.run("perf script -F comm,pid | grep shapes | tail -1 | tr -dc 0-9");
        let map = format!("/tmp/perf-{pid}.map");
        let is_named = || stacks(&scratch, "perf.data").with("jitted*").total() > 0;
        let when_fresh = is_named();
        scratch.run("touch -d '1 hour' perf.data");
        let in_a_later_copy = is_named();
        scratch.run(&format!("touch -d '10 minutes ago' {map}"));
        let when_left_over = is_named();
        std::fs::remove_file(map).unwrap();
        assert_eq!([when_fresh, in_a_later_copy, when_left_over], [true, true, false], "{ending}");
    }
}

#[test]
fn damage_and_other_versions_get_a_clear_message() {
    let scratch = recorded("", "--call-graph dwarf,512", "./shapes plain 20");
    let sound = std::fs::read(scratch.path("perf.data")).unwrap();
    let with = |at: usize, bytes: &[u8]| [&sound[..at], bytes, &sound[at + bytes.len()..]].concat();
    for (bytes, message) in [
        (sound[..sound.len() / 2].to_vec(), "cut short"),
        (sound[..sound.len() - 9].to_vec(), "cut short"),
        (sound[..50].to_vec(), "cut short"),
        (with(7, b"3"), "newer or older version"),
        (with(48, &[0; 8]), "perf has not finished it"),
        ([&sound[..], &[0; 1 << 20]].concat(), "--max-input"),
    ] {
        scratch.write("bad", bytes);
        assert_ends(&scratch, "report bad --max-input 1", 2, message);
    }
    let search = Default::default();
    damaged(&sound, 60, |bytes| drop(unspool_perf_data::read(&bytes, 1 << 24, None, &search)));
}
