//! Each format's own tools read what we write, and we read what they do.

use serde_json::Value;
use unspool_profile::{Format, Frame, Kind, Thread, label};
use unspool_testkit::Scratch;

use crate::example::{Costs, bytes, costs, digits, folded, read, read_file, recording, with_node};

fn pprof_top(scratch: &Scratch, arguments: &str) -> Costs {
    let table =
        scratch.run(&format!("go tool pprof -top -nodefraction=0 -nodecount=0 {arguments}"));
    let rows = table.lines().skip_while(|line| !line.contains("flat%")).skip(1);
    let row = |line: &str| {
        let words: Vec<_> =
            line.split_whitespace().filter(|word| !word.ends_with("inline)")).collect();
        (words[5..].join(" "), (digits(words[0]), digits(words[3])))
    };
    rows.map(row).collect()
}

#[test]
fn go_tool_pprof_reads_our_file() {
    let scratch = Scratch::new();
    scratch.write("a.pb.gz", bytes(&recording(), Format::Pprof));
    let top = pprof_top(&scratch, "a.pb.gz");
    assert_eq!((top["scan"], top["main"], top["app+0x2000"]), ((60, 60), (0, 90), (10, 10)));
    let raw = scratch.run("go tool pprof -raw a.pb.gz");
    for expected in [
        "Period: 2000000",
        "samples lost: 3",
        "route:[/search]",
        "scan app.c:5",
        "/opt/app 0123456789abcdef",
    ] {
        assert!(raw.contains(expected), "{expected} is not in {raw}");
    }
    scratch.run("go tool pprof -proto a.pb.gz > rewritten.pb.gz");
    let rewritten = read_file(&scratch, "rewritten.pb.gz");
    assert_eq!(folded(&rewritten), folded(&recording()).replace("_[k]", ""));
}

#[test]
fn the_go_runtime_s_profiles_give_the_totals_of_go_tool_pprof() {
    let scratch = Scratch::new();
    scratch.build("go build -o selfprofile $W/selfprofile/main.go");
    scratch.run("./selfprofile");
    for (file, unit) in [("cpu.pprof", "ns"), ("heap.pprof", "B")] {
        let profile = read_file(&scratch, file);
        let ours = costs(&profile, profile.default_metric);
        assert!(ours["main.grow"].1 > 0);
        assert_eq!(ours, pprof_top(&scratch, &format!("-unit={unit} {file}")));
    }
    let cpu = read_file(&scratch, "cpu.pprof");
    assert!(cpu.samples().any(|sample| cpu.label(sample.labels, "phase") == Some("sort")));
    assert!(cpu.top(0).functions.iter().any(|function| function.kind == Kind::Go));
}

#[test]
fn negative_costs_get_the_shares_of_go_tool_pprof() {
    let scratch = Scratch::new();
    scratch.write("old.pb.gz", bytes(&read("main;freed 900\nmain;grown 100\n"), Format::Pprof));
    scratch.write("new.pb.gz", bytes(&read("main;grown 700\n"), Format::Pprof));
    for flag in ["base", "diff_base"] {
        scratch.run(&format!("go tool pprof -proto -{flag} old.pb.gz new.pb.gz > delta"));
        let share = |table: String| {
            let row = table.lines().find(|line| line.ends_with(" grown")).unwrap();
            row.split_whitespace().nth(1).unwrap().trim_end_matches('%').parse::<f64>().unwrap()
        };
        let delta = read_file(&scratch, "delta");
        assert_eq!(
            share(delta.top(0).table(9, None)),
            share(scratch.run("go tool pprof -top delta"))
        );
        assert_eq!(folded(&read(folded(&delta))), "main;freed -900\nmain;grown 600\n");
    }
}

#[test]
fn the_firefox_profiler_finds_a_track_for_each_thread_and_stream() {
    let mut profile = recording();
    let kernel = profile.add_frame(Frame { kind: Kind::Gpu, ..Frame::named("saxpy") });
    let stack = profile.add_stack([kernel], None);
    let thread = Thread { pid: 40, tid: 40, process: "app", name: "app" };
    let labels = profile.add_thread(thread, [(label::GPU_DEVICE, "1"), (label::GPU_STREAM, "7")]);
    profile.add_sample(stack, labels, &[4]);

    let scratch = Scratch::new();
    scratch.write("a.json", bytes(&profile, Format::Firefox));
    // `load` gives up on its daemon after half a second, though the daemon goes on starting.
    scratch.run(&format!(
        "{} export PROFILER_CLI_SESSION_DIR=$PWD/sessions; trap 'profiler-cli stop --all' EXIT
         profiler-cli load a.json
         for try in {{1..100}}; do profiler-cli thread list --json > threads && break; sleep 0.3; done
         profiler-cli thread functions --thread t-0 --json > functions",
        with_node()
    ));
    let json = |name| serde_json::from_str::<Value>(&scratch.read(name)).unwrap();
    let (threads, functions) = (json("threads"), json("functions"));
    let mut names: Vec<_> = threads["threads"]
        .as_array()
        .unwrap()
        .iter()
        .map(|t| t["name"].as_str().unwrap())
        .collect();
    names.sort_unstable();
    assert_eq!(names, ["GPU 1 stream 7", "app", "worker"]);
    let hottest = &functions["functions"][0];
    assert_eq!(
        (&hottest["nameWithLibrary"], hottest["selfSamples"].as_i64()),
        (&"app!scan".into(), Some(60))
    );
}
