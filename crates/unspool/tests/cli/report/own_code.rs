//! `--show`, `--root`, and the folding of an interpreter's frames.

use unspool_testkit::{Folded, Scratch};

use super::{assert_ends, run, run_json};
use crate::UNSPOOL;

const MIXED: &str = "\
main;eval;top (a.py:3);eval;work (a.py:9);eval;deflate;fault_[k] 40
main;eval;top (a.py:3);eval;work (a.py:9);eval 30
main;collect 20
[incomplete: short-copy];eval;work (a.py:9) 7
[incomplete: script-gone];main;eval;work (a.py:8);eval;work (a.py:9) 3
";

fn mixed() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("a.folded", MIXED);
    scratch
}

fn stacks(scratch: &Scratch, flags: &str) -> Vec<String> {
    let text = run(scratch, &format!("report a.folded -o - {flags}"));
    let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
    lines.sort();
    lines
}

#[test]
fn a_hidden_frame_counts_as_its_nearest_shown_caller() {
    let scratch = mixed();
    let python = [
        "[hidden frames] 20",
        "[incomplete: script-gone];work (a.py:8);work (a.py:9) 3",
        "[incomplete: short-copy];work (a.py:9) 7",
        "top (a.py:3);work (a.py:9) 70",
    ];
    assert_eq!(stacks(&scratch, "--show Python"), python);
    let both = stacks(&scratch, "--show python,kernel --focus deflate");
    assert_eq!(both, ["top (a.py:3);work (a.py:9);fault_[k] 40"]);
    assert_eq!(stacks(&scratch, "--show all"), stacks(&scratch, ""));
    assert_ends(&scratch, "report a.folded --show lua", 2, "here are: native, kernel, python");
    assert_ends(&scratch, "report a.folded --show cobol", 2, "possible values");
}

#[test]
fn a_root_starts_each_stack_that_has_it() {
    let scratch = mixed();
    let expected = ["[incomplete: script-gone];work (a.py:8);work (a.py:9) 3", "work (a.py:9) 77"];
    assert_eq!(stacks(&scratch, "--root work --show python"), expected);
    assert_eq!(stacks(&scratch, "--root work --focus deflate").len(), 1);
    assert_ends(&scratch, "report a.folded --root absent", 2, "--root `absent` matches no");
}

#[test]
fn a_comparison_takes_both_flags() {
    let scratch = mixed();
    scratch.write("b.folded", MIXED.replace("[k] 40", "[k] 120"));
    let diff = run_json(&scratch, "diff a.folded b.folded --root work --show python");
    assert_eq!(diff["total"]["percent"], 100.0);
    assert_eq!(diff["functions"][0]["name"], "work (a.py)");
    assert_eq!(diff["functions"][0]["own"]["after"], 160);
    scratch.write("c.folded", MIXED.replace("work", "renamed"));
    assert_ends(&scratch, "diff a.folded c.folded --root '^work' --fail-above 5%", 2, "limit");
}

#[test]
fn a_script_s_tables_leave_out_its_interpreter_and_its_files_do_not() {
    let scratch = Scratch::new();
    let script = "import time, zlib\n\
                  def handler():\n while time.process_time() < 0.4: sum(range(9999))\n\
                  def pack():\n while time.process_time() < 0.6: zlib.compress(bytes(1 << 20))\n\
                  handler(); pack()";
    scratch.write("job.py", script);
    let summary = scratch.run(&format!("{UNSPOOL} record /usr/bin/python3 job.py 2>&1"));
    let first_row = |table: &str| {
        table.lines().skip_while(|line| !line.ends_with("function")).nth(1).unwrap().to_owned()
    };
    for table in [summary, run(&scratch, "report unspool.pb.gz")] {
        assert!(
            first_row(&table).contains(" handler (") && table.contains("--show all"),
            "{table}"
        );
    }
    let folded = run(&scratch, "report unspool.pb.gz --tree --min-share 10%");
    assert!(folded.contains("deflate") && !folded.contains("_PyEval"), "{folded}");
    for flags in ["--tree --show all", "--tree --focus _PyEval", "--json"] {
        assert!(run(&scratch, &format!("report unspool.pb.gz {flags}")).contains("_PyEval_Eval"));
    }
    let saved = Folded::parse(&run(&scratch, "report unspool.pb.gz -o -"));
    assert!(saved.with("_PyEval_EvalFrameDefault * handler*").total() > 50, "{saved}");

    // A stretch of time is still known after frames have gone.
    let early =
        run_json(&scratch, "report unspool.pb.gz --time ..1h --show python")["total"].clone();
    run(&scratch, "report unspool.pb.gz --show python -o shown.pb.gz");
    assert_eq!(run_json(&scratch, "report shown.pb.gz --time ..1h")["total"], early);
}
