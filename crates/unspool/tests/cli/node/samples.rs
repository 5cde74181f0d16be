//! Code that is not JavaScript, code that moves, and whole programs.

use std::collections::BTreeSet;

use serde_json::Value;
use unspool_testkit::Folded;

use super::{milliseconds, mostly_complete, parts, prepared, recorded};
use crate::list;

#[test]
fn regular_expressions_webassembly_and_the_deoptimizer_keep_their_callers() {
    let scratch = prepared();
    let command = format!("./node --allow-natives-syntax $W/node/leaves.js {}", milliseconds(500));
    let stacks = mostly_complete(&recorded(&scratch, &format!("-- {command}")));
    stacks.assert_chain("RegExp:*", "^ _start * repeat* replacing* *");
    stacks.assert_chain("crunching* * crunch*", "^ _start * repeat* crunching*");
    let pattern = r"RegExp: [a-z]+\d|zz+";
    assert!(stacks.0.iter().any(|(frames, _)| frames.last().unwrap() == pattern), "{stacks}");
}

#[test]
fn functions_that_are_moved_and_freed_never_get_anothers_name() {
    let scratch = prepared();
    let stacks = recorded(&scratch, "-- ./node --expose-gc --stress-compaction $W/node/churn.js");
    let mut seen = BTreeSet::new();
    for (frames, _) in &stacks.0 {
        let made =
            frames.iter().filter_map(|frame| parts(frame)).filter(|it| it.1.starts_with("made_"));
        let numbers: BTreeSet<u32> = (made.filter(|(name, ..)| *name != "<top level>"))
            .map(|(name, file, line)| {
                let number = name.rsplit('_').next().unwrap().parse().unwrap();
                assert_eq!((file, line), (&*format!("made_{number}.js"), number % 50 + 1));
                number
            })
            .collect();
        assert!(numbers.len() <= 1, "{frames:?}");
        seen.extend(numbers);
    }
    assert!(
        seen.len() >= 3 && stacks.complete().with("run* * outer_* inner_*").total() > 0,
        "{stacks}"
    );
}

#[test]
fn a_worker_never_gets_the_names_of_one_that_has_ended() {
    let stacks = recorded(&prepared(), "-- ./node $W/node/succession.js");
    let mut totals = [0; 8];
    for (frames, weight) in &stacks.0 {
        let jobs = frames.iter().filter_map(|it| parts(it)?.0.strip_prefix("job")?.parse().ok());
        jobs.for_each(|number: usize| totals[number - 10] += weight);
    }
    // Each does the same work. The first few may end before their names are read.
    let most = totals.into_iter().max().unwrap();
    assert!(most > 0 && totals[3..].iter().all(|&it| it > most / 3), "{totals:?}");
}

/// V8's profiler interrupts the same run with signals, so some stacks go through its handler.
#[test]
fn a_servers_busiest_functions_are_those_of_v8s_profiler() {
    let scratch = prepared();
    let command = format!(
        "./node --cpu-prof --cpu-prof-name=v8.json $W/node/server.js {}",
        milliseconds(1500)
    );
    let stacks = mostly_complete(&recorded(&scratch, &format!("-- {command}")));
    let profile: Value = serde_json::from_str(&scratch.read("v8.json")).unwrap();
    let named = |node: &Value| {
        let frame = &node["callFrame"];
        let file = frame["url"].as_str().unwrap().trim_start_matches("file://");
        (frame["functionName"].as_str().unwrap().to_owned(), file.to_owned())
    };
    let theirs: BTreeSet<_> = list(&profile["nodes"]).iter().map(named).collect();
    let is_theirs = |(name, file, _): (&str, &str, u32)| {
        let name = if name.starts_with(['<']) { "" } else { name.trim_start_matches("new ") };
        let is_it = |(own, path): &(String, String)| {
            path == file && (name == own || name.ends_with(&format!(".{own}")))
        };
        theirs.iter().any(is_it)
    };
    let frames: BTreeSet<_> = stacks.0.iter().flat_map(|(frames, _)| frames).collect();
    let holding = |frame: &String| {
        Folded(stacks.0.iter().filter(|it| it.0.contains(frame)).cloned().collect())
    };
    let busy = frames.into_iter().filter(|frame| holding(frame).total() > stacks.total() / 20);
    let busy: Vec<_> = busy.filter_map(|frame| parts(frame)).collect();
    assert!(busy.len() >= 5 && busy.iter().any(|(name, ..)| *name == "render"), "{busy:?}");
    let unknown: Vec<_> = busy.into_iter().filter(|&frame| !is_theirs(frame)).collect();
    assert!(unknown.is_empty(), "{unknown:?}");
}

#[test]
fn chromiums_v8_is_unsupported_and_says_so_once() {
    let scratch = prepared();
    scratch.write("busy.html", "<script>for (let i = 0, x = 0; i < 1e9; i++) x ^= i;</script>");
    let browser = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
                   --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=profile --dump-dom busy.html";
    let errors = scratch.run(&format!("./unspool record -F 99 -o out.folded -- {browser} 2>&1"));
    assert_eq!(errors.matches("V8 is not supported").count(), 1, "{errors}");
    let stacks = Folded::parse(&scratch.read("out.folded"));
    assert!(stacks.incomplete("unsupported-runtime").total() > 0, "{stacks}");
}
