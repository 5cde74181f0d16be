//! Options, client requests, exit statuses and failures.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use unspool_testkit::Scratch;

use super::{Graph, built, count, flow};

#[track_caller]
fn refused(scratch: &Scratch, script: &str, cause: &str) {
    let output = scratch.try_run(script);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(125) && message.contains(cause), "{message}");
    assert!(
        output.stdout.is_empty() && scratch.run("ls").lines().all(|it| !it.contains("callgrind"))
    );
}

#[test]
fn toggles_take_wildcards_and_nest() {
    let scratch = flow();
    let graph = count(&scratch, "--toggle-collect 'pin?' --toggle-collect after ./flow recursion")
        .clean()
        .graph;
    assert_eq!(graph.own.keys().collect::<Vec<_>>(), ["after", "ping", "pong", "work"]);
    assert_eq!(graph.total, graph.inclusive("main"));
    let graph =
        count(&scratch, "--toggle-collect ping --toggle-collect work ./flow recursion").graph;
    assert_eq!(graph.own["work"], 2001);
    let missed = count(&scratch, "--toggle-collect absent ./flow recursion");
    assert!(missed.graph.total == 0 && missed.messages.contains("no function matched absent"));
}

#[test]
fn client_requests_start_stop_zero_and_dump() {
    let scratch = built("gcc -O2 -static $W/count/requests.c -o requests");
    scratch.run("./unspool count --instr-atstart=no -o callgrind.out -o a.folded ./requests");
    for (file, calls) in [("callgrind.out.1", 1), ("callgrind.out.2", 2), ("callgrind.out", 0)] {
        let graph = Graph::parse(&scratch.read(file));
        assert_eq!((graph.calls("main", "counted"), graph.calls("main", "ignored")), (calls, 0));
        assert_eq!(graph.inclusive("main"), graph.total);
    }
    assert!(scratch.read("callgrind.out.1").contains("desc: Trigger: Client Request: first\n"));
    assert!(scratch.read("a.folded").contains("main;counted 3\n"));
}

#[test]
fn a_request_stops_a_count_that_began_with_nothing_to_stop_it() {
    let scratch = built("gcc -O2 -static $W/count/requests.c -o requests");
    scratch.run("./unspool count -o callgrind.out ./requests");
    let [second, last] =
        ["callgrind.out.2", "callgrind.out"].map(|it| Graph::parse(&scratch.read(it)));
    assert_eq!((second.own["counted"], second.own.get("ignored"), last.total), (2, None, 0));
}

#[test]
fn only_matching_programs_are_counted() {
    let scratch = flow();
    scratch.run("cp flow other; printf '#!./other recursion\n' > script; chmod +x script");
    let script = "./other tail; (env ./flow fork); rm flow; ./script; exit 3";
    let counted = count(&scratch, &format!("--only 'fl*' --only ./script sh -c '{script}'"));
    assert!(
        counted.status == 3 && counted.messages.contains(" in 3 processes"),
        "{}",
        counted.messages
    );
    assert_eq!((counted.graph.calls("main", "ping"), counted.graph.calls("main", "even")), (2, 0));
    assert!(count(&scratch, "--only none true").messages.contains("no program matched"));
}

#[test]
fn a_crash_leaves_its_profile() {
    let counted = count(&flow(), "./flow crash");
    assert_eq!((counted.status, counted.graph.own["work"]), (128 + libc::SIGSEGV, 10001));
    assert!(counted.graph.own.get("poke").is_none_or(|&ran| ran <= 3));
    let lines = Vec::from_iter(counted.messages.lines());
    assert!(lines.len() == 2 && lines[0].contains("flow crashed: up to 100"), "{lines:?}");
    assert!(lines[1].starts_with("unspool: at least "), "{lines:?}");
}

#[test]
fn an_unknown_instruction_is_named() {
    let counted = count(&flow(), "./flow too-new");
    let extension = if cfg!(target_arch = "x86_64") { "AVX-512" } else { "SVE" };
    assert_eq!(counted.status, 128 + libc::SIGILL);
    assert!(
        counted.messages.contains(&format!("{extension} instruction in fails")),
        "{}",
        counted.messages
    );
}

#[test]
fn an_interrupted_program_leaves_its_profile() {
    let scratch = flow();
    let mut running = scratch.start("./unspool count -o callgrind.out ./flow wait");
    kill_process(Pid::from_child(&running.child), Signal::TERM).unwrap();
    assert_eq!(running.child.wait().unwrap().code(), Some(128 + libc::SIGTERM));
    assert_eq!(Graph::parse(&scratch.read("callgrind.out")).own["work"], 10001);
}

#[test]
fn a_killed_program_is_reported() {
    let scratch = flow();
    let mut command = scratch.command("exec ./unspool count -o callgrind.out ./flow wait");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let pid = child.id();
    scratch.run(&format!(
        "grep -l '^PPid:.{pid}$' /proc/[0-9]*/status -s | cut -d/ -f3 | xargs kill -KILL; true"
    ));
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(128 + libc::SIGKILL));
    assert!(String::from_utf8_lossy(&output.stderr).contains("(flow) was killed"));
}

#[test]
fn the_streams_are_the_programs() {
    let scratch = built("true");
    let script =
        "echo in | ./unspool count --instr-atstart=no sh -c 'read word; echo $word $LD_PRELOAD'";
    assert_eq!(scratch.run(script), "in\n");
}

#[test]
fn the_limits_are_the_programs() {
    let scratch = flow();
    scratch.run("ulimit -s 65536; ./unspool count -o a.folded ./flow deep");
    assert!(scratch.read("a.folded").contains("main;descend;work 10001\n"));

    // unspool holds more files open than the command may.
    scratch.run("for n in {1..24}; do cp flow flow$n; done");
    let script = "for program in ./flow?*; do $program recursion; done; ulimit -n > limit";
    scratch.run(&format!("ulimit -Sn 24; ./unspool count -o a.folded sh -c '{script}'"));
    let paths = unspool_testkit::Folded::parse(&scratch.read("a.folded"));
    assert_eq!(paths.with("main [recursion] ping work").total(), 24 * 10001);
    assert_eq!(scratch.read("limit"), "24\n");
}

#[test]
fn a_program_that_cannot_be_counted_still_runs() {
    let scratch = built("true");
    let script = "./unspool count --instr-atstart=no setpriv --reuid 65534 id -u 2>&1";
    let printed = scratch.run(script);
    assert!(printed.contains("is not counted: it runs as another user"), "{printed}");
    assert!(printed.contains("\n65534\n") && printed.contains(": at least "), "{printed}");
    assert!(scratch.run("cat callgrind.out.*").contains("is not counted"));
}

#[test]
fn when_valgrind_gives_up_the_cause_is_named() {
    let scratch = built(
        "gcc -static $W/count/excess.c -o excess && gcc -static -DHUGE $W/count/excess.c -o huge",
    );
    for (command, cause) in [
        ("./excess mappings", "more than the 30,000 memory mappings"),
        ("sh -c './excess clone; true'", "calls clone with flags"),
        ("sh -c './huge nothing; true'", "could not load a program"),
    ] {
        let output = scratch.try_run(&format!("./unspool count -o callgrind.out {command}"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(125) && said.contains(cause), "{command}: {said}");
        assert!(!said.contains("FATAL") && !said.contains(" instructions"), "{said}");
        assert!(scratch.read("callgrind.out").contains("Warning: Valgrind gave up"), "{command}");
    }
}

#[test]
fn mistakes_are_refused_before_the_program_runs() {
    let scratch = built("cp /bin/echo setuid; chmod u+s setuid");
    refused(&scratch, "./unspool count absent", "not on the PATH");
    refused(&scratch, "./unspool count ./setuid", "changes its user");
    refused(&scratch, "./unspool count -o absent/a.html echo", "folder does not exist");
    refused(&scratch, "./unspool count --branch-sim=yes echo", "does not simulate branch");
    refused(&scratch, "./unspool count --metric D1mr echo", "there is: instructions");
    refused(&scratch, "./unspool count --only a --trace-children=no echo", "--only chooses");
    refused(&scratch, "./unspool count --only '[' echo", "--only");
}

#[test]
fn a_missing_tool_has_one_cure() {
    let scratch = built("true");
    // A link would lead back to the folder that has the tool.
    scratch.run("mkdir alone; cp unspool alone");
    const CURE: &str = "Run `unspool count-tool`";
    refused(&scratch, "alone/unspool count echo", CURE);
    let doctor = scratch.try_run("alone/unspool doctor").stdout;
    assert!(String::from_utf8_lossy(&doctor).contains(CURE));
    let asked = scratch.try_run("mv alone/unspool alone/valgrind; alone/valgrind --version");
    assert!(!asked.status.success() && String::from_utf8_lossy(&asked.stderr).contains(CURE));
}
