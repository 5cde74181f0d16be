//! `report`, `diff`, `completions` and `man`.

mod gate;
mod listings;
mod other_tools;
mod own_code;
mod perf;
mod surroundings;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use serde_json::{Value, json};
use unspool_profile::{Frame, LabelsId, Output, Profile, Thread, Timeline};
use unspool_testkit::Scratch;

use crate::UNSPOOL;

const STACKS: &str = "main;parse;lex 50\nmain;parse 10\nmain;emit 40\n";

#[track_caller]
fn run(scratch: &Scratch, arguments: &str) -> String {
    scratch.run(&format!("{UNSPOOL} {arguments}"))
}

#[track_caller]
fn run_json(scratch: &Scratch, arguments: &str) -> Value {
    serde_json::from_str(&run(scratch, &format!("{arguments} --json"))).unwrap()
}

#[track_caller]
fn assert_ends(scratch: &Scratch, arguments: &str, status: i32, message: &str) {
    let output = scratch.try_run(&format!("{UNSPOOL} {arguments}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{arguments}: {errors}");
    assert!(errors.contains(message), "{arguments}: {errors}");
}

fn with_stacks() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("a.txt", STACKS);
    scratch
}

fn save(scratch: &Scratch, name: &str, profile: &Profile) {
    Output::new(scratch.path(name), None).unwrap().write(profile, 0, 0).unwrap();
}

#[test]
fn filters_keep_percentages_of_the_whole() {
    insta::assert_snapshot!(run(&with_stacks(), "report a.txt --focus 'parse|emit' --ignore lex -n 2"), @r"
    a.txt
    50 samples of 100 (50.0%)
    --focus `parse|emit` matches 2 functions as a regular expression.
    --ignore `lex` matches 1 function literally.

      own      %  total      %  function
       40  40.0%     40  40.0%  emit
       10  10.0%     10  10.0%  parse
    1 more; -n 0 lists them all
    ");
}

#[test]
fn files_merge_and_convert_whatever_they_are_called() {
    let scratch = with_stacks();
    run(
        &scratch,
        "report a.txt -o b.pb.gz -o c.json.gz -o callgrind.out.1; mv b.pb.gz b.html; touch empty",
    );
    let merged =
        run_json(&scratch, "report b.html c.json.gz - empty callgrind.out.1 --sort total < a.txt");
    assert_eq!((&merged["version"], &merged["total"]), (&json!(1), &json!(400)));
    assert_eq!(
        merged["functions"][1],
        json!({ "name": "parse", "kind": "native", "own": 40, "total": 240, "estimate": false })
    );
    let tree = run_json(&scratch, "report --tree --invert < a.txt");
    assert_eq!(
        tree["tree"][1],
        json!({ "depth": 1, "name": "parse", "own": 0, "total": 50, "estimate": false })
    );
}

#[test]
fn standard_output_takes_a_profile_under_any_name() {
    let scratch = with_stacks();
    let sorted = "main;emit 40\nmain;parse 10\nmain;parse;lex 50\n";
    for output in ["-o -", "-o /dev/stdout", "--format folded", "-o /dev/fd/3 3>&1"] {
        scratch.write("log", "kept\n");
        scratch.run(&format!("{{ {UNSPOOL} report a.txt {output}; }} >> log"));
        assert_eq!(scratch.read("log"), format!("kept\n{sorted}"), "{output}");
    }
    scratch.run(&format!("seq -f 'f%g 1' 20000 | {UNSPOOL} report -n 0 | head -1"));
}

#[test]
fn mistakes_are_named_and_nothing_is_written() {
    let scratch = with_stacks();
    scratch.write("bad", "a 1\nb x\n");
    scratch.write("counts", "events: Ir\nfn=main\n1 100\n");
    scratch.run("head -c 3000000 /dev/zero | gzip > big");
    for (arguments, message) in [
        ("report a.txt bad -o out.svg", "cannot read bad: line 2: the weight `x` is not a number"),
        ("report missing", "cannot read missing: No such file"),
        ("report big --max-input 1", "more than 1.00 MiB"),
        ("report a.txt -o out.svg -o no/out.svg", "folder does not exist"),
        ("report a.txt -o a.txt --format svg", "also an input"),
        ("report a.txt --metric bytes", "there is: samples"),
        ("report a.txt --focus 'nothing('", "matches no function, and is no regular expression"),
        ("report a.txt --time 1..2", "has none"),
        ("report a.txt --json -o -", "cannot both go"),
        ("report a.txt counts", "cannot merge counts: it is in instructions"),
        ("diff a.txt counts -o out.svg", "the first is in samples and the second in instructions"),
        ("diff a.txt a.txt --focus nothing --fail-above 2%", "matches no function"),
        ("diff a.txt a.txt --ignore nothing", "matches no function"),
        ("diff a.txt /dev/null --fail-above 2%", "it is empty"),
    ] {
        assert_ends(&scratch, arguments, 2, message);
    }
    assert_eq!(scratch.run("ls -A; cat a.txt"), format!("a.txt\nbad\nbig\ncounts\n{STACKS}"));
}

#[test]
fn time_and_labels_choose_samples() {
    let mut profile = Profile::sampled(Duration::from_secs(1));
    let mut timeline = Timeline::default();
    for (second, function, name) in [(0, "load", "io"), (1, "stall", "io"), (2, "serve", "web")] {
        let frame = profile.add_frame(Frame::named(function));
        let stack = profile.add_stack([frame], None);
        let labels = profile.add_thread(Thread { pid: 1, tid: 1, process: "app", name }, []);
        timeline.add(Duration::from_secs(second), profile.add_sample(stack, labels, &[1]), 1);
    }
    profile.timeline = Some(timeline);
    let scratch = Scratch::new();
    save(&scratch, "a.pb.gz", &profile);
    assert_eq!(run(&scratch, "report a.pb.gz --time 500ms..1.5 -o -"), "stall 1\n");
    assert_eq!(run(&scratch, "report a.pb.gz --time 1.. --label thread=web -o -"), "serve 1\n");
    assert_ends(&scratch, "report a.pb.gz --time 9..", 2, "after the recording's end");
}

/// A profile whose one frame has no name, and that frame's address. Its debug file is in `right`.
fn unnamed_answer(scratch: &Scratch) -> (Profile, u64) {
    scratch
        .write("app.c", "int answer(void) { return 42; }\nint main(void) { return answer(); }\n");
    scratch.build(
        "mkdir right wrong; gcc -g -Wl,--build-id=0xfeedf00d12345678 app.c -o full
         gcc -g app.c -o wrong/app; objcopy --only-keep-debug full right/app.debug; nm full > symbols",
    );
    let symbols = scratch.read("symbols");
    let address = symbols.lines().find_map(|line| line.strip_suffix(" T answer")).unwrap();
    let address = u64::from_str_radix(address, 16).unwrap();

    let mut profile = Profile::sampled(Duration::from_secs(1));
    let module = Some(profile.add_module("/gone/app", Some("feedf00d12345678")));
    let frame = profile.add_frame(Frame { module, address: Some(address), ..Frame::default() });
    let stack = profile.add_stack([frame], None);
    profile.add_sample(stack, LabelsId::NONE, &[1]);
    (profile, address)
}

#[test]
fn a_debug_folder_names_frames_of_the_same_build_only() {
    let scratch = Scratch::new();
    let (profile, address) = unnamed_answer(&scratch);
    for file in ["a.pb.gz", "a.json"] {
        save(&scratch, file, &profile);
        assert_eq!(run(&scratch, &format!("report {file} --debug-dir right -o -")), "answer 1\n");
    }
    assert_eq!(
        run(&scratch, "report a.pb.gz --debug-dir wrong -o -"),
        format!("app+{address:#x} 1\n")
    );
    assert_ends(
        &scratch,
        "report a.pb.gz --debug-dir wrong",
        0,
        "with the build ID feedf00d12345678",
    );
}

#[test]
fn debuginfod_names_frames() {
    let scratch = Scratch::new();
    save(&scratch, "a.pb.gz", &unnamed_answer(&scratch).0);
    let debug_file = std::fs::read(scratch.path("right/app.debug")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).concat();
            let _ = match request.starts_with("GET /buildid/feedf00d12345678/debuginfo ") {
                true => stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &debug_file[..]].concat()),
                false => stream.write_all(b"HTTP/1.0 404 Not Found\r\n\r\n"),
            };
        }
    });
    let variables = format!("XDG_CACHE_HOME=$PWD/cache DEBUGINFOD_URLS={url}");
    assert_eq!(scratch.run(&format!("{variables} {UNSPOOL} report a.pb.gz -o -")), "answer 1\n");
    assert!(run(&scratch, "report a.pb.gz -o -").starts_with("app+0x"));
}

#[test]
fn a_comparison_in_folded_stacks_is_read_as_two_metrics() {
    let scratch = with_stacks();
    scratch.write("b.txt", "main;emit 42.5\nmain;worker 7 3\n");
    run(&scratch, "diff a.txt b.txt -o d.folded");
    assert_ends(&scratch, "report d.folded", 0, "read as the metrics before and after");
    // A name may end in a number, as long as some line shows that it is no weight.
    for (metric, original) in [("before", "a.txt"), ("after", "b.txt")] {
        let again = run(&scratch, &format!("report d.folded --metric {metric} -o -"));
        assert_eq!(again, run(&scratch, &format!("report {original} -o -")));
    }
    for plain in ["main;worker 7; 3\n", "main;worker 1 5\nmain;worker 2 5\n"] {
        scratch.write("plain", plain);
        assert_eq!(run(&scratch, "report plain -o -"), plain);
    }
}

#[test]
fn bash_completes_flags_and_man_shows_examples() {
    let scratch = Scratch::new();
    let completed = scratch.run(&format!(
        "source <({UNSPOOL} completions bash); COMP_WORDS=(unspool diff --fail); COMP_CWORD=2
         _unspool unspool --fail diff; echo ${{COMPREPLY[@]}}"
    ));
    assert_eq!(completed, "--fail-above\n");
    let page = run(&scratch, "man pages && MANWIDTH=200 man -l pages/unspool-diff.1");
    assert!(page.contains("unspool diff base.out new.out --fail-above 2%"), "{page}");
    assert!(page.contains("HOW TO COMPARE"), "{page}");
}

#[test]
fn every_command_s_help_has_examples_and_groups_many_flags() {
    let scratch = Scratch::new();
    let help = run(&scratch, "--help");
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !["", "help"].contains(name)).collect();
    assert!(names.contains(&"report"));
    for name in names {
        let help = run(&scratch, &format!("{name} -h"));
        assert!(help.contains("Examples:"), "{name} needs `after_help`");
        let flags = |text: &str| text.lines().filter(|it| it.trim().starts_with('-')).count();
        let ungrouped = help.split("\n\n").find(|part| part.starts_with("Options:")).unwrap();
        assert!(flags(&help) <= 8 || flags(ungrouped) == 1, "{name} needs headings:\n{help}");
    }
}

#[test]
fn a_gain_has_a_positive_share_whatever_the_total() {
    let scratch = Scratch::new();
    scratch.write("delta", "main;grown 25\nmain;freed -75\n");
    insta::assert_snapshot!(run(&scratch, "report delta -n 2"), @r"
    delta
    -50 samples
    Some costs are negative, so percentages are of 100 samples.

      own      %  total      %  function
      -75 -75.0%    -75 -75.0%  freed
       25  25.0%     25  25.0%  grown
    1 more; -n 0 lists them all
    ");
}

#[test]
fn a_total_of_zero_has_its_unit() {
    let scratch = Scratch::new();
    scratch.run(&format!("{UNSPOOL} record --alloc -o none.pb.gz -- true"));
    let report = run(&scratch, "report none.pb.gz");
    assert!(report.lines().nth(1).unwrap().starts_with("0 B"), "{report}");
}

#[test]
fn json_keeps_a_name_and_hides_its_controls_from_the_terminal() {
    let scratch = Scratch::new();
    scratch.write("a.txt", "a\u{9b}2J\u{202e} 1\n");
    assert!(run(&scratch, "report a.txt --json").contains(r"a\u009b2J\u202e"));
}
