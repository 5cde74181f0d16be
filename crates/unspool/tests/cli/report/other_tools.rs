//! The files that py-spy and samply write.

use unspool_testkit::{Folded, Scratch, damaged_text, environment};

use super::{assert_ends, run, run_json};

fn stacks(scratch: &Scratch, arguments: &str) -> Folded {
    Folded::parse(&run(scratch, &format!("report {arguments} -o -")))
}

fn survives_damage(sound: &str) {
    damaged_text(sound, 200, |text| drop(unspool_profile::read(text.as_bytes(), 1 << 24)));
}

#[test]
fn py_spy_s_speedscope_file_keeps_its_time_and_lines() {
    let scratch = Scratch::new();
    let script = "import time\ndef busy():\n while time.process_time() < 0.5: pass\nbusy()\n";
    scratch.write("job.py", script);
    let py_spy = environment("py-spy").join("bin/py-spy");
    // It can exit with 1 after it has written its file, if it finds its command gone.
    let record =
        "record -r 100 -f speedscope -o out.json -- /usr/bin/python3 job.py; test -s out.json";
    scratch.run(&format!("set +e; {} {record}", py_spy.display()));
    let text = scratch.read("out.json");
    let file: serde_json::Value = serde_json::from_str(&text).unwrap();
    let count = file["profiles"][0]["samples"].as_array().unwrap().len() as u64;
    let all = stacks(&scratch, "out.json");
    assert_eq!(all.total(), count * 10_000_000);
    let in_busy = |(frames, _): &(Vec<String>, u64)| {
        frames.len() == 2 && frames[0].ends_with("job.py:4)") && frames[1].ends_with("job.py:3)")
    };
    assert!(all.with("<module>* busy*").0.iter().any(in_busy), "{all}");

    scratch.write("cut.json", &text[..text.len() / 2]);
    assert_ends(&scratch, "report cut.json", 2, "cut short");
    scratch.write("newer.json", text.replace("\"sampled\"", "\"streamed\""));
    assert_ends(&scratch, "report newer.json", 2, "newer version");
    survives_damage(&text);
}

#[test]
fn speedscope_s_events_give_stacks_and_a_timeline() {
    let scratch = Scratch::new();
    let events = [("O", 0, 0.0), ("O", 1, 1.5), ("C", 1, 4.0), ("C", 0, 10.0)];
    let events = events
        .map(|(kind, frame, at)| serde_json::json!({ "type": kind, "frame": frame, "at": at }));
    let file = |events: &[serde_json::Value]| {
        let track = serde_json::json!({ "type": "evented", "name": "one", "unit": "milliseconds", "events": events });
        serde_json::json!({ "shared": { "frames": [{ "name": "a" }, { "name": "b" }] }, "profiles": [track] })
    };
    scratch.write("a.json", file(&events).to_string());
    assert_eq!(run(&scratch, "report a.json -o - --label thread=one"), "a 7500000\na;b 2500000\n");
    assert_eq!(run_json(&scratch, "report a.json --time 3ms..5ms --focus b")["total"], 1_000_000);
    scratch.write("open.json", file(&events[..3]).to_string());
    assert_ends(&scratch, "report open.json", 2, "never closes");
    survives_damage(&scratch.read("a.json"));
}

/// conda-forge has samply only for this architecture. It converts what perf has recorded, since its own
/// recording needs a lower `kernel.perf_event_paranoid` even as root.
#[cfg(target_arch = "x86_64")]
#[test]
fn samply_s_addresses_get_their_names() {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 -g -pthread -no-pie $W/shapes.c -o shapes");
    scratch.run(&format!(
        "export HOME=$PWD; perf record -q -o perf.data -e cpu-clock --call-graph dwarf ./shapes plain 150
         {} import perf.data --save-only -o out.json.gz; zcat out.json.gz >out.json",
        environment("samply").join("bin/samply").display()
    ));
    let (theirs, ours) =
        (stacks(&scratch, "out.json.gz --label thread=shapes"), stacks(&scratch, "perf.data"));
    theirs.assert_chain("outer", "main outer inner spin");
    assert_eq!(theirs.with("inner spin").total(), ours.with("inner spin").total());

    let text = scratch.read("out.json");
    let mut newer: serde_json::Value = serde_json::from_str(&text).unwrap();
    newer["meta"]["preprocessedProfileVersion"] = 99.into();
    scratch.write("newer.json", newer.to_string());
    assert_ends(&scratch, "report newer.json", 2, "version 99 of the Firefox Profiler's format");
    survives_damage(&text);
}
