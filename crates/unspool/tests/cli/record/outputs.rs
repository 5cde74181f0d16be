//! What a recording leaves behind, and what it prints.

use super::{RECORD, built};

#[test]
fn go_tool_pprof_reads_the_default_output_and_the_old_pair_is_kept() {
    let scratch = built("gcc -g", "shapes");
    scratch
        .run(&format!("{RECORD} ./shapes plain 20 && {RECORD} ./shapes inline 200 && rm shapes"));
    assert_eq!(
        scratch.run("ls"),
        "unspool.html\nunspool.old.html\nunspool.old.pb.gz\nunspool.pb.gz\n"
    );
    scratch.build("go tool pprof -traces -symbolize=none unspool.pb.gz >traces");
    let traces = scratch.read("traces").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(traces.contains("File: shapes"), "{traces}");
    assert!(traces.contains("spin inlined_b (inline) inlined_a (inline) inliner main"), "{traces}");
}

#[test]
fn the_summary_gives_the_hottest_functions_and_the_reasons() {
    let scratch = built("gcc", "shapes");
    let output = scratch.try_run(&format!("{RECORD} -o out.svg -o out.html ./shapes smashed 200"));
    let said = String::from_utf8(output.stderr).unwrap();
    for part in [
        " lost\n",
        "of stacks are complete",
        "% zero-return-address: ",
        "%  spin\n",
        "wrote out.svg",
    ] {
        assert!(said.contains(part), "{part:?} is not in {said}");
    }
    assert!(output.stdout.is_empty() && !said.contains('\x1b'));
    assert!(scratch.read("out.svg").contains("<title>smasher ("));
}

#[test]
fn a_terminal_shows_a_progress_line() {
    let scratch = built("gcc", "shapes");
    let session = format!(
        "stty cols 100 rows 30; {RECORD} -o out.folded sh -c './shapes plain 100; sleep 0.6'"
    );
    let screen = scratch.run(&format!("TERM=xterm script -qec \"{session}\" /dev/null"));
    assert!(screen.contains("unspool: recording ") && screen.contains("% complete"), "{screen}");
}

#[test]
fn every_reason_is_documented() {
    let page = include_str!("../../../../../docs/record.md");
    for reason in unspool_unwind::Reason::ALL {
        assert!(page.contains(&format!("| `{reason}` |")), "{reason}");
    }
}
