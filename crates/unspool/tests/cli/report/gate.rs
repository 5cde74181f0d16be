//! `diff --fail-above` passes only what the profiles show to be within the limit.

use std::time::Duration;

use serde_json::json;
use unspool_profile::{DEFAULT_INPUT_LIMIT, Ending, Profile, Sampling};
use unspool_testkit::Scratch;

use super::{STACKS, assert_ends, run, run_json, save, with_stacks};
use crate::UNSPOOL;

/// What `record` would make of these stacks, for a command that ran to its end in `seconds`.
fn recorded(stacks: &str, seconds: u64) -> Profile {
    let mut profile = unspool_profile::read(stacks.as_bytes(), DEFAULT_INPUT_LIMIT).unwrap();
    profile.period = Some(Duration::from_millis(1));
    profile.duration = Some(Duration::from_secs(seconds));
    profile.sampling = Some(Sampling { walks: profile.total(0) as u64, ..Sampling::default() });
    (profile.whole_run, profile.ending) = (true, Some(Ending::Exited(0)));
    profile
}

#[test]
fn diff_fails_only_above_its_limit() {
    let scratch = with_stacks();
    scratch.write("b.txt", STACKS.replace("emit 40", "emit 42"));
    assert_ends(&scratch, "diff a.txt b.txt --fail-above 2%", 0, "");
    assert_ends(&scratch, "diff a.txt b.txt --fail-above 1.9% -o d.svg", 1, "grew by 2.000%");
    assert!(scratch.read("d.svg").contains("emit"));
    assert_ends(&scratch, "diff b.txt a.txt --fail-above 0", 0, "");
    assert_ends(&scratch, "diff a.txt b.txt --fail-above 0 --focus parse", 0, "");
    assert_ends(
        &scratch,
        "diff a.txt b.txt --fail-above 4% --focus emit",
        1,
        "under `emit` grew by 5.000%",
    );
    let total = json!({ "before": 100, "after": 102, "percent": 2.0, "within_noise": true });
    assert_eq!(run_json(&scratch, "diff a.txt - < b.txt")["total"], total);
}

#[test]
fn diff_sees_a_recorded_command_do_more_work() {
    let scratch = Scratch::new();
    scratch.build("gcc -O1 $W/shapes.c -o shapes -pthread -ldl");
    run(&scratch, "record -F 199 -o before.pb.gz -- ./shapes deep 200");
    run(&scratch, "record -F 997 -o after.pb.gz -- ./shapes deep 600");
    assert_ends(&scratch, "diff before.pb.gz after.pb.gz --fail-above 80%", 1, "grew by");
    assert_ends(&scratch, "diff before.pb.gz after.pb.gz --fail-above 500%", 0, "");
}

#[test]
fn a_recording_that_ended_early_does_not_pass() {
    let scratch = Scratch::new();
    scratch.build("gcc -O1 $W/shapes.c -o shapes -pthread -ldl");
    run(&scratch, "record -o base.pb.gz -- ./shapes plain 200");
    for (arguments, why) in [
        (
            "-d 100ms -- sh -c './shapes plain 300; until [ -e new.json ]; do sleep 0.1; done'",
            "the recording ended before",
        ),
        (
            "-- sh -c './shapes plain 50; kill -TERM $PPID; exec sleep 30'",
            "the recording ended before",
        ),
        (
            "-- sh -c './shapes plain 50; exec timeout 0.1 sleep 30'",
            "the command exited with status 124",
        ),
        ("-- sh -c './shapes plain 50; kill -SEGV $$'", "the command was killed by signal 11"),
    ] {
        scratch.try_run(&format!(
            "rm -f new.*; ulimit -c 0; {UNSPOOL} record --wall -o new.json {arguments}"
        ));
        assert!(run(&scratch, "report new.json").contains(why), "{arguments}");
    }
    scratch.try_run(&format!("{UNSPOOL} record -o new.pb.gz -- sh -c './shapes plain 50; exit 3'"));
    let check = "diff base.pb.gz new.pb.gz --fail-above 20%";
    assert_ends(
        &scratch,
        &format!("{check} -o d.svg"),
        2,
        "in new.pb.gz, the command exited with status 3",
    );
    assert!(scratch.path("d.svg").exists());
    let said = scratch.try_run(&format!("{UNSPOOL} {check} --json")).stdout;
    assert!(String::from_utf8(said).unwrap().contains(r#""failed":true"#));
}

#[test]
fn a_count_that_ended_early_does_not_pass() {
    let scratch = Scratch::new();
    let count = |outputs: &str, script: &str| {
        scratch.try_run(&format!("ulimit -c 0; {UNSPOOL} count {outputs} -- sh -c '{script}'"))
    };
    count("-o base.callgrind", ":");
    assert_ends(&scratch, "diff base.callgrind base.callgrind --fail-above 2%", 0, "");
    count("-o new.callgrind -o new.pb.gz -o own%p.callgrind", "kill -SEGV $$");
    for file in ["new.callgrind", "new.pb.gz", "own*.callgrind"] {
        assert_ends(
            &scratch,
            &format!("diff base.callgrind {file} --fail-above 50%"),
            2,
            "killed by signal 11",
        );
    }
    count("-o new.callgrind", "trap \"exit 0\" TERM; kill -TERM $PPID; while :; do :; done");
    assert_ends(
        &scratch,
        "diff base.callgrind new.callgrind --fail-above 50%",
        2,
        "the recording ended before",
    );
}

#[test]
fn per_is_asked_for_unless_both_are_whole_runs() {
    use Ending::{Cut, Exited, Killed, Window};
    let scratch = Scratch::new();
    // The second has three times the work in three times as long. Statuses are for no flag,
    // `--per run` and `--per second`.
    for (endings, is_whole, statuses) in [
        ([Some(Exited(0)); 2], true, [1, 1, 0]),
        ([None; 2], true, [1, 1, 0]),
        ([None; 2], false, [2, 1, 0]),
        ([Some(Window); 2], false, [2, 1, 0]),
        ([Some(Cut); 2], false, [2, 1, 0]),
        ([Some(Exited(1)); 2], true, [2, 1, 0]),
        ([Some(Killed(15)); 2], true, [2, 1, 0]),
        ([Some(Killed(11)); 2], true, [2, 2, 2]),
        ([Some(Exited(0)), Some(Cut)], false, [2, 2, 0]),
        ([Some(Exited(1)), Some(Exited(0))], true, [2, 2, 2]),
    ] {
        for (name, ending, size) in [("a.pb.gz", endings[0], 1), ("b.pb.gz", endings[1], 3)] {
            let mut profile = recorded(&format!("main {size}000"), size);
            (profile.ending, profile.whole_run) = (ending, is_whole);
            save(&scratch, name, &profile);
        }
        let status = |flag| {
            let command = format!("{UNSPOOL} diff a.pb.gz b.pb.gz --fail-above 5% {flag}");
            scratch.try_run(&command).status.code().unwrap()
        };
        assert_eq!(["", "--per run", "--per second"].map(status), statuses, "{endings:?}");
    }
    // Equal work passes, however long a busy machine made the first take.
    save(&scratch, "a.pb.gz", &recorded("main 1000", 9));
    save(&scratch, "b.pb.gz", &recorded("main 1000", 1));
    assert_ends(&scratch, "diff a.pb.gz b.pb.gz --fail-above 5%", 0, "");
}

#[test]
fn go_s_own_profiles_are_not_scaled_to_look_equal() {
    let scratch = Scratch::new();
    scratch.build("go build -o selfprofile $W/selfprofile/main.go");
    scratch.run("./selfprofile; go tool pprof -proto cpu.pprof cpu.pprof cpu.pprof > thrice.pprof");
    let check = "diff cpu.pprof thrice.pprof --fail-above 20%";
    assert_ends(&scratch, check, 2, "Pass `--per run`");
    assert_ends(&scratch, &format!("{check} --per run"), 1, "grew by 200");
    assert_eq!(run_json(&scratch, "diff cpu.pprof thrice.pprof")["total"]["percent"], 200.0);
}

#[test]
fn cost_that_the_filters_cannot_see_does_not_pass() {
    let scratch = Scratch::new();
    save(&scratch, "a.pb.gz", &recorded("main;encode 1000\nmain;decode 1000\nmain;idle 10\n", 1));
    for (stacks, flags, status, message) in [
        ("main;encode_v2 5000", "--focus '^encode$'", 2, "matches nothing in b.pb.gz"),
        (
            "main;encode 1000\nmain;unpack 5000",
            "--focus encode --focus decode",
            2,
            "`decode` matches nothing",
        ),
        (
            "main;encode 1000\nmain;unpack 5000",
            "--focus 'encode|decode'",
            2,
            "matches `decode` in a.pb.gz and not",
        ),
        ("main;encode 1000\nmain;decode_v2 1000", "--focus 'encode|decode'", 0, ""),
        ("main;encode.constprop.0 3000", "--focus '^encode$'", 1, "grew by 200"),
        ("main;idle;encode 5000", "--ignore idle", 2, "nothing of b.pb.gz is left"),
        ("main;encode 0", "", 2, "b.pb.gz has no samples"),
        (
            "main;encode 900\n[incomplete: why];copy 4000",
            "--focus encode",
            2,
            "in incomplete stacks",
        ),
        ("main;encode 1020\n[incomplete: why];copy 1", "--focus encode", 0, ""),
    ] {
        save(&scratch, "b.pb.gz", &recorded(stacks, 1));
        assert_ends(
            &scratch,
            &format!("diff a.pb.gz b.pb.gz --fail-above 2% {flags}"),
            status,
            message,
        );
    }
    let mut lossy = recorded("main;encode 2000", 1);
    lossy.sampling = lossy.sampling.map(|sampling| Sampling { lost: 1500, ..sampling });
    save(&scratch, "b.pb.gz", &lossy);
    assert_ends(&scratch, "diff a.pb.gz b.pb.gz --fail-above 2%", 2, "lost 1500 samples");
}

#[test]
fn an_estimate_from_a_call_graph_does_not_pass() {
    let scratch = Scratch::new();
    scratch.write("a.txt", "main;value;list;value 100\nmain;value 50\n");
    scratch.write("b.txt", "main;value;list;value 140\nmain;value 10\n");
    run(&scratch, "report a.txt -o a.callgrind");
    run(&scratch, "report b.txt -o b.callgrind");
    assert_ends(&scratch, "diff a.txt b.txt --fail-above 2% --focus list", 1, "grew by 40");
    assert_ends(&scratch, "diff a.callgrind b.callgrind --fail-above 2% --focus value", 0, "");
    for name in ["a", "b"] {
        scratch.run(&format!("echo 'main;value;list 5' >> {name}.txt; {UNSPOOL} report {name}.txt -o {name}.callgrind"));
    }
    assert_ends(
        &scratch,
        "diff a.callgrind b.callgrind --fail-above 2% --focus list",
        2,
        "only an estimate",
    );
    assert!(run(&scratch, "report b.callgrind").contains("%≈ list\n"));
}

#[test]
fn two_checkouts_of_a_python_project_are_compared_function_by_function() {
    let scratch = Scratch::new();
    for (side, seconds) in [("base", 0.1), ("new", 0.5)] {
        scratch.run(&format!("mkdir -p {side}/codec"));
        scratch.write(
            &format!("{side}/codec/text.py"),
            format!("import time\ndef encode():\n    end = time.process_time() + {seconds}\n    while time.process_time() < end: sum(range(999))\n"),
        );
        scratch.write(&format!("{side}/bench.py"), "import codec.text\ncodec.text.encode()\n");
        run(&scratch, &format!("record -o {side}.pb.gz -- /usr/bin/python3 {side}/bench.py"));
    }
    let diff = run_json(&scratch, "diff base.pb.gz new.pb.gz");
    let mut rows = crate::list(&diff["functions"]).iter();
    let encode = rows.find(|row| row["name"].as_str().unwrap().starts_with("encode (")).unwrap();
    assert!(encode["total"]["percent"].as_f64().unwrap() > 100.0, "{encode}");
    let check = format!("diff base.pb.gz new.pb.gz --fail-above 900% --focus {}", encode["name"]);
    assert_ends(&scratch, &check, 0, "");
}
