//! Terminals, closed pipes, large inputs, and the other tools that read unspool's files.

use unspool_testkit::Scratch;

use super::{run, with_stacks};
use crate::UNSPOOL;

#[test]
fn standard_error_that_takes_nothing_changes_no_status() {
    let scratch = with_stacks();
    scratch.write("b.txt", "main 500\n");
    for (arguments, status) in [
        ("report a.txt --ignore nothing --focus emit -o a.svg", 0),
        ("report missing", 2),
        ("diff a.txt b.txt --fail-above 1% -o d.svg", 1),
        ("record -o r.svg -- true", 0),
        ("dump --no-such-flag", 2),
        ("man pages", 0),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let command =
            |redirection| scratch.command(&format!("{UNSPOOL} {arguments} {redirection}"));
        assert_eq!(
            command("").stderr(writer).output().unwrap().status.code(),
            Some(status),
            "{arguments}"
        );
        for redirection in ["2>&-", "2>/dev/full"] {
            assert_eq!(
                command(redirection).output().unwrap().status.code(),
                Some(status),
                "{arguments}"
            );
        }
    }
}

#[test]
fn on_a_terminal_report_opens_the_last_recording() {
    let scratch = with_stacks();
    let screen = || {
        let output = scratch.try_run(&format!("script -qec '{UNSPOOL} report' /dev/null"));
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(screen().contains("there is no unspool.pb.gz here"));
    run(&scratch, "report a.txt -o unspool.pb.gz");
    assert!(screen().contains("100 samples"));
    assert_eq!(run(&scratch, "report -o - <<< 'piped 1'"), "piped 1\n");
}

#[test]
fn memory_follows_the_distinct_stacks() {
    let scratch = Scratch::new();
    let name = "f".repeat(1000);
    for (header, lines) in
        [("", format!("main;{name} 1")), ("events: Ir", format!("fn={name}\n1 1"))]
    {
        // 100 MB go through 50 MB of memory.
        let table = scratch.run(&format!(
            "{{ echo '{header}'; head -n {} < <(yes '{lines}'); }} | gzip -1 | (ulimit -d 50000; {UNSPOOL} report)",
            100_000 * lines.lines().count(),
        ));
        assert!(table.contains("100,000 100.0%"), "{table}");
    }
}

/// conda-forge has samply only for this architecture.
#[cfg(target_arch = "x86_64")]
#[test]
fn samply_finds_the_source_of_a_recorded_frame() {
    let scratch = Scratch::new();
    // Asks samply's server what the Firefox Profiler asks when `main` is opened.
    scratch.write(
        "ask.py",
        r#"
import json, subprocess, sys, urllib.parse, urllib.request
profile = json.load(open("a.json"))
thread = profile["threads"][0]
frames, funcs, text = thread["frameTable"], thread["funcTable"], thread["stringArray"]
frame, func = next(it for it in enumerate(frames["func"]) if text[funcs["name"][it[1]]] == "main")
lib = profile["libs"][thread["resourceTable"]["lib"][funcs["resource"][func]]]
question = {"debugName": lib["debugName"], "debugId": lib["breakpadId"],
            "moduleOffset": hex(frames["address"][frame]), "file": text[funcs["fileName"][func]]}
server = subprocess.Popen([sys.argv[1], "load", "--no-open", "a.json"], stdout=subprocess.PIPE, text=True)
try:
    link = next(line for line in server.stdout if "symbolServer=" in line)
    url = urllib.parse.unquote(link.split("symbolServer=")[1].strip())
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    print(direct.open(url + "/source/v1", json.dumps(question).encode()).read().decode())
finally:
    server.kill()
"#,
    );
    let samply = unspool_testkit::environment("samply").join("bin/samply");
    for flags in ["-pie -fPIE", "-no-pie"] {
        scratch.build(&format!("gcc -O1 -g {flags} $W/shapes.c -o shapes -pthread -ldl"));
        run(&scratch, "record -o a.pb.gz -- ./shapes plain 100");
        run(&scratch, "report a.pb.gz -o a.json");
        let answer = scratch.run(&format!("HOME=$PWD python3 ask.py {}", samply.display()));
        assert!(answer.contains("int main("), "{flags}: {answer}");
    }
}
