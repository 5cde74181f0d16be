//! What other commands and tools make of a profile of allocations.

use serde_json::Value;
use unspool_testkit::Folded;

use super::{MIB, built};
use crate::record::save;
use crate::{UNSPOOL, list};

const COARSE: &str = "--alloc --alloc-interval 64K";

#[test]
fn pprof_opens_it_as_a_heap_profile() {
    let scratch = built("gcc");
    save(&scratch, &format!("{COARSE} ./sites peak"));
    let raw = scratch.run("go tool pprof -raw out.pb.gz");
    assert!(
        raw.contains("PeriodType: space bytes") && raw.contains("inuse_space/bytes[dflt]"),
        "{raw}"
    );
    let top = scratch.run("go tool pprof -top -alloc_space out.pb.gz");
    assert!(
        top.lines().any(|line| line.trim().starts_with("50MB") && line.ends_with("spike")),
        "{top}"
    );
}

#[test]
fn the_timeline_has_the_memory_in_use_and_when_each_block_was_made() {
    let scratch = built("gcc");
    save(&scratch, &format!("{COARSE} ./sites peak"));
    let page = scratch.run(&format!("{UNSPOOL} report out.pb.gz --format html -o -"));
    let memory = page.split_once("\"memory\":{").unwrap().1.split_once('}').unwrap().0;
    let memory: Value = serde_json::from_str(&format!("{{{memory}}}")).unwrap();
    let levels: Vec<_> =
        list(&memory["highest"]).iter().map(|it| it.as_u64().unwrap() / MIB).collect();
    let mut steps = levels.clone();
    steps.dedup();
    let peak = steps.iter().position(|&level| level == 53).unwrap();
    assert_eq!(steps[peak..][..3], [53, 3, 10], "{steps:?}");

    let after_spike = levels.iter().rposition(|&level| level == 53).unwrap() + 2;
    let from = after_spike as f64 * memory["width"].as_f64().unwrap();
    let late =
        scratch.run(&format!("{UNSPOOL} report out.pb.gz --time {from}.. --format folded -o -"));
    let late = Folded::parse(&late);
    assert_eq!([late.with("early").total(), late.with("late").total()], [0, 7 * MIB], "{late}");
}

#[test]
fn diff_compares_what_is_in_use() {
    let scratch = built("gcc");
    save(&scratch, &format!("{COARSE} -o before.pb.gz ./sites late"));
    save(&scratch, &format!("{COARSE} ./sites peak"));
    let output = scratch.try_run(&format!("{UNSPOOL} diff before.pb.gz out.pb.gz --fail-above 20"));
    let said = String::from_utf8_lossy(&output.stdout);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(
        said.lines().any(|line| line.contains("+3.00 MiB") && line.ends_with("early")),
        "{said}"
    );
}
