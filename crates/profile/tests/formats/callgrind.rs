//! Callgrind files from the many tools that write them, judged by `callgrind_annotate`.

use std::collections::BTreeMap;
use std::fmt::Write;

use unspool_profile::{Diff, Ending, Estimates, Format, Profile};
use unspool_testkit::Scratch;

use crate::example::{
    Costs, bytes, costs, digits, folded, read, read_file, recording, text, try_read,
};
use crate::readers::CALLGRIND;

/// Has the form of Xdebug 3's files: a block for each call, and a summary that has more time than
/// the functions do.
pub const XDEBUG: &str = "
==== NEW PROFILING FILE ==============================================
version: 1
creator: xdebug 3.2.0 (PHP 8.2.0)
cmd: /srv/a.php
part: 1
positions: line

events: Time_(10ns) Memory_(bytes)

fl=(1) /srv/a.php
fn=(1) load
3 40 64

fl=(1)
fn=(1)
3 30 -16

fl=(1)
fn=(2) {main}
1 5 0
cfl=(1)
cfn=(1)
calls=1 0 0
6 40 64
cfl=(1)
cfn=(1)
calls=1 0 0
6 30 -16

summary: 90 2048
";

/// The costs that `callgrind_annotate` gives functions, whose inlined parts it lists by file.
fn annotated(scratch: &Scratch, file: &str) -> Costs {
    let mut costs = Costs::new();
    for inclusive in ["no", "yes"] {
        let options = format!("--auto=no --threshold=100 --show-percs=no --inclusive={inclusive}");
        // It shortens paths within its own folder, but not those of callees.
        let table =
            scratch.run(&format!("cd /proc && callgrind_annotate {options} $OLDPWD/{file}"));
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

/// Each line of `callgrind_annotate` that says how often one function called another.
fn annotated_calls(scratch: &Scratch, file: &str) -> Vec<String> {
    let table =
        scratch.run(&format!("callgrind_annotate --auto=no --threshold=100 --tree=calling {file}"));
    let call =
        |line: &str| Some(line.split_once(" > ")?.1.trim().trim_end_matches(" []").to_owned());
    let mut calls =
        Vec::from_iter(table.lines().filter_map(call).map(|it| it.replace(" [???]", "")));
    calls.sort();
    calls
}

fn calls(profile: &Profile) -> BTreeMap<String, i64> {
    let metric = profile.metrics().iter().position(|metric| metric.name == "calls").unwrap();
    costs(profile, metric).into_iter().map(|(name, cost)| (name, cost.0)).collect()
}

fn estimated(profile: &Profile) -> Vec<String> {
    let mut top = profile.top(0);
    Estimates::of(profile, 0).unwrap().mark_top(&mut top);
    top.functions.into_iter().filter(|it| it.is_estimate).map(|it| it.name).collect()
}

#[test]
fn callgrind_annotate_reads_our_file() {
    let scratch = Scratch::new();
    scratch.write("callgrind.out", bytes(&recording(), Format::Callgrind));
    assert_eq!(annotated(&scratch, "callgrind.out"), costs(&recording(), 0));
    assert!(scratch.run("callgrind_annotate callgrind.out").contains("Calls: not counted"));
}

#[test]
fn callgrind_s_files_give_the_costs_of_callgrind_annotate() {
    let scratch = Scratch::new();
    let options = "--dump-instr=yes --collect-jumps=yes --callgrind-out-file=out";
    scratch.run(&format!("valgrind -q --tool=callgrind {options} ls -l /usr"));
    let profile = read_file(&scratch, "out");
    let (ours, theirs) = (costs(&profile, 0), annotated(&scratch, "out"));
    let stated = scratch.read("out").lines().find_map(|it| it.strip_prefix("totals: ").map(digits));
    assert_eq!(Some(profile.total(0)), stated);

    // `callgrind_annotate` is read by name, so functions that share one cannot be judged.
    let plain =
        |name: &str| name.rsplit_once(" (").filter(|it| !it.0.is_empty()).map(|it| it.0.to_owned());
    let namesakes = Vec::from_iter(ours.keys().filter_map(|name| plain(name)));
    let (estimated, mut exact) = (estimated(&profile), 0);
    for (name, &(own, total)) in
        theirs.iter().filter(|it| !namesakes.contains(it.0) && *it.1 != (0, 0))
    {
        assert_eq!(ours[name].0, own, "{name}");
        // It counts a function that calls itself once for each level.
        if !estimated.contains(name) && !name.contains('\'') {
            assert_eq!(ours[name].1, total, "{name}");
            exact += 1;
        }
    }
    assert!(exact * 10 >= ours.len() * 8, "{exact} of {}", ours.len());
}

#[test]
fn yappi_s_calls_keep_the_cost_of_built_in_functions() {
    let scratch = Scratch::new();
    scratch.write(
        "job.py",
        "import yappi\n\
         def square(x): return x * x\n\
         def total(): return sum(map(square, range(5000)))\n\
         def main(): return total() + total()\n\
         yappi.start(); main(); yappi.stop()\n\
         yappi.get_func_stats().save('out', type='callgrind')\n",
    );
    scratch.run("/usr/bin/python3 job.py");
    let profile = read_file(&scratch, "out");
    let by_name =
        |costs: Costs, name: &str| costs.into_iter().find(|it| it.0.starts_with(name)).unwrap().1;
    for name in ["main ", "total ", "square "] {
        assert_eq!(by_name(costs(&profile, 0), name), by_name(annotated(&scratch, "out"), name));
    }
    assert!(folded(&profile).contains(";[not itemized] "));
    assert!(calls(&profile).iter().any(|(name, &count)| name.starts_with("total ") && count == 2));
}

#[test]
fn appended_runs_add_up_and_a_run_without_its_end_is_marked() {
    let profile = read(XDEBUG.repeat(2));
    let expected = "{main} (/srv/a.php:1) 10\n{main} (/srv/a.php:6);load (/srv/a.php:3) 140\n";
    assert_eq!(folded(&profile), expected);
    assert_eq!(costs(&profile, 1)["load (/srv/a.php)"], (96, 96));
    assert_eq!((calls(&profile)["load (/srv/a.php)"], profile.ending), (4, None));
    let unfinished = read(XDEBUG.to_owned() + &XDEBUG[..XDEBUG.find("fn=(2)").unwrap()]);
    assert_eq!((unfinished.total(0), unfinished.ending), (145, Some(Ending::Cut)));
}

#[test]
fn dialects_give_the_costs_of_callgrind_annotate() {
    let scratch = Scratch::new();
    for body in [
        "fn=main\n1 10\ncfni=helper\n2 5\ncfni=???\n3 7\n",
        "fn=main\n1 10\ncfn=builtin\ncalls=4 0\n2 90\n",
        "fn=main\n1 10\nnew=1\nsomething else\n2 5\n",
        "summary: 100\nfn=main\n1 10\ncfn=f\ncalls=1 0\n2 90\nfn=f\n3 1\n",
        "fn=main\n1 10\ntotals: 99\n",
    ] {
        scratch.write("out", format!("version: 1\narch: arm\nevents: Ir\nfl=a.c\n{body}"));
        let mut ours = costs(&read_file(&scratch, "out"), 0);
        ours.remove("[not itemized]");
        assert_eq!(ours, annotated(&scratch, "out"), "{body}");
    }
    // KCachegrind also reads ranges, old recursive calls, and costs outside any function.
    let old = "events: Ir\n1 2\nfn=f\n10-12 3\n+1+4 4\ncfn=g\nrcalls=1 0\n* 5\nfn=g\n1 5\n";
    assert_eq!(folded(&read(old)), "??? 2\nf 7\nf;g 5\n");
    assert!(read("events: Ir\nfn=f\nwhat?\n1 1\n").notes[0].contains("line 3, `what?`"));
}

#[test]
fn fractions_and_negative_costs_survive_both_ways() {
    assert_eq!(folded(&read("events: s\nfn=f\n1 0.25\n1 0.5\n")), "f 0.75\n");
    let profile = read("main;a 0.25\nmain;b -3\n");
    assert_eq!(folded(&read(bytes(&profile, Format::Callgrind))), folded(&profile));
}

#[test]
fn call_counts_survive_conversion() {
    let scratch = Scratch::new();
    // callgrind_annotate takes `events` for the last line of the header.
    let (events, rest) = CALLGRIND.split_once('\n').unwrap();
    scratch.write("first", rest.replacen('\n', &format!("\n{events}\n"), 1));
    let through_pprof = read(bytes(&read(CALLGRIND), Format::Pprof));
    scratch.write("second", bytes(&through_pprof, Format::Callgrind));
    assert!(annotated_calls(&scratch, "first").contains(&"b.c:shared (3x)".to_owned()));
    assert_eq!(annotated_calls(&scratch, "second"), annotated_calls(&scratch, "first"));
    assert_eq!(calls(&read_file(&scratch, "second"))["shared"], 5);
    // The last release wrote a count of one for every call, and did not say so.
    let released =
        "version: 1\ncreator: unspool 0.1.0\nevents: Ir\nfn=a\ncfn=b\ncalls=1 0\n0 5\nfn=b\n0 5\n";
    assert_eq!((read(released).metrics().len(), read(released).ending), (1, None));
}

#[test]
fn our_own_file_is_refused_or_marked_if_any_of_its_end_is_missing() {
    let whole = text(&recording(), Format::Callgrind);
    let body = whole.find("\nob=").unwrap();
    for (end, _) in whole.trim_end().match_indices('\n').filter(|it| it.0 > body) {
        assert!(try_read(&whole[..end]).map_or(true, |it| it.ending == Some(Ending::Cut)), "{end}");
    }
}

#[test]
fn our_own_file_keeps_its_total_through_a_recursion() {
    let stacks = "main;value;list;value 100\nmain;value;list;value;leaf 7\nmain;value 50\n";
    let costs = costs(&read(bytes(&read(stacks), Format::Callgrind)), 0);
    assert_eq!((costs["main"], costs["value"], costs["leaf"]), ((0, 157), (150, 157), (7, 7)));
    assert!(!costs.contains_key("[not itemized]"), "{costs:?}");
}

#[test]
fn only_what_the_graph_leaves_open_is_marked() {
    let graph = |stacks: &str| read(bytes(&read(stacks), Format::Callgrind));
    assert_eq!(estimated(&graph("main;a;b;a;b;c 5\nmain;a;a 3\n")), ["b"]);
    let profile = graph("main;a;c;d 50\nmain;b;c;e 30\nmain;a;f 20\n");
    assert_eq!(estimated(&profile), [""; 0]);
    let (estimates, mut tree) = (Estimates::of(&profile, 0).unwrap(), profile.tree(0, false, 0.2));
    estimates.mark_tree(&mut tree, &profile.top(0));
    let marks = Vec::from_iter(tree.rows.iter().map(|row| (&*row.name, row.is_estimate)));
    assert_eq!(marks[..4], [("main", false), ("a", false), ("c", false), ("d", true)]);
    for (pattern, is_exact) in
        [("^d$", true), ("^[af]$", true), ("^[ac]$", true), ("^[ad]$", false)]
    {
        let found = pattern.parse::<unspool_profile::Pattern>().unwrap().find(&[&profile]);
        assert_eq!(
            estimates.is_exact(found.frames[0].iter().map(|it| it.0)),
            is_exact,
            "{pattern}"
        );
    }
    assert!(Estimates::of(&recording(), 0).is_none());
}

/// Each function costs one, calls the next, and calls the first again if `recurs`.
fn chain(depth: i64, recurs: bool) -> String {
    let mut file = "events: Ir\n".to_owned();
    for at in 0..depth {
        writeln!(file, "fn=f{at}\n1 1").unwrap();
        if at + 1 < depth {
            writeln!(
                file,
                "cfn=f{}\ncalls=1 0\n1 {}",
                at + 1,
                (depth - at - 1) * (1 + i64::from(recurs))
            )
            .unwrap();
        }
        if recurs && at > 0 {
            writeln!(file, "cfn=f0\ncalls=1 0\n1 1").unwrap();
        }
    }
    file
}

#[test]
fn a_deep_graph_takes_little_memory_and_keeps_every_total() {
    const DEPTH: i64 = 20_000;
    // Whole stacks would need 800 MB.
    let profile = unspool_profile::read(chain(DEPTH, false).as_bytes(), 16 << 20).unwrap();
    let costs = costs(&Profile::merge(&[profile.clone(), read(chain(600, false))]).unwrap(), 0);
    for at in 0..DEPTH {
        assert_eq!(costs[&format!("f{at}")].1, DEPTH - at + (600 - at).max(0));
    }
    let found = "^f700$".parse::<unspool_profile::Pattern>().unwrap().find(&[&profile]);
    let (mut focused, kept) =
        (profile.clone(), profile.matching(found.frames[0].iter().map(|it| it.0)));
    focused.retain(|sample| kept[sample]);
    assert_eq!(focused.total(0), DEPTH - 700);
    let diff = Diff::new((&profile, None), (&focused, None), None).unwrap();
    let first = &diff.functions(true)[0];
    assert_eq!((&*first.name, first.total.after), ("f0", DEPTH - 700));

    let recursive = read(chain(2000, true));
    assert_eq!((recursive.total(0), self::costs(&recursive, 0)["f0"]), (2000, (1, 2000)));
}
