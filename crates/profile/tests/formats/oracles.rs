//! Each format's own tools read what we write, and we read what they do.

use std::collections::BTreeMap;

use serde_json::Value;
use unspool_profile::{Format, Frame, Kind, Profile, Thread, label};
use unspool_testkit::Scratch;

use crate::example::{bytes, folded, read, recording, with_node};

/// Own and total cost by function.
type Costs = BTreeMap<String, (i64, i64)>;

fn costs(profile: &Profile, metric: usize) -> Costs {
    profile.top(metric).functions.into_iter().map(|f| (f.name, (f.own, f.total))).collect()
}

fn read_file(scratch: &Scratch, name: &str) -> Profile {
    read(std::fs::read(scratch.path(name)).unwrap())
}

fn digits(word: &str) -> i64 {
    word.replace(|c: char| !c.is_ascii_digit(), "").parse().unwrap()
}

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

/// The costs that `callgrind_annotate` gives functions, whose inlined parts it lists by file.
fn annotated(scratch: &Scratch, file: &str) -> Costs {
    let mut costs = Costs::new();
    for inclusive in ["no", "yes"] {
        let options = format!("--auto=no --threshold=100 --show-percs=no --inclusive={inclusive}");
        let table = scratch.run(&format!("callgrind_annotate {options} {file}"));
        for line in table.lines().skip_while(|line| !line.contains("file:function")).skip(2) {
            let Some((cost, place)) = line.trim().split_once(' ') else { continue };
            let name = place.split_once(':').unwrap().1.trim_end_matches(" [???]");
            let entry =
                costs.entry(name.rsplit_once(" [/").map_or(name, |n| n.0).to_owned()).or_default();
            let cost = if cost == "." { 0 } else { digits(cost) };
            if inclusive == "no" { entry.0 += cost } else { entry.1 = entry.1.max(cost) }
        }
    }
    costs
}

#[test]
fn callgrind_annotate_reads_our_file() {
    let scratch = Scratch::new();
    scratch.write("callgrind.out", bytes(&recording(), Format::Callgrind));
    assert_eq!(annotated(&scratch, "callgrind.out"), costs(&recording(), 0));
}

#[test]
fn callgrind_s_files_give_the_costs_of_callgrind_annotate() {
    let scratch = Scratch::new();
    let options = "--dump-instr=yes --collect-jumps=yes --callgrind-out-file=out";
    scratch.run(&format!("valgrind -q --tool=callgrind {options} ls -l /usr"));
    let (ours, theirs) = (costs(&read_file(&scratch, "out"), 0), annotated(&scratch, "out"));
    let own =
        |costs: &Costs| Vec::from_iter(costs.iter().map(|(name, cost)| (name.clone(), cost.0)));
    assert_eq!(own(&ours), own(&theirs));
    // The others are recursive, or share a name with another function.
    let same_total = ours.iter().filter(|(name, cost)| theirs[*name].1 == cost.1).count();
    assert!(same_total * 100 >= ours.len() * 95, "{same_total} of {}", ours.len());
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
