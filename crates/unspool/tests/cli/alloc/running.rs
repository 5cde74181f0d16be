//! Processes that are running already.

use unspool_testkit::eventually;

use super::{EVERY, assert_exact, assert_mappings, built};
use crate::record::{GO, during, is_probed, start};

#[test]
fn a_running_process_is_counted_exactly() {
    for allocator in ["", "libjemalloc.so.2"] {
        let scratch = built("gcc");
        let target = scratch.start(&format!("env LD_PRELOAD={allocator} ./sites exact wait"));
        during(&scratch, &format!("-o out.pb.gz {EVERY} -p {}", target.pid()), GO);
        assert_exact(&scratch, allocator);
        if allocator.is_empty() {
            assert_mappings(&scratch, "a running process");
        }
    }
}

#[test]
fn probes_touch_no_other_process_and_go_when_unspool_is_killed() {
    let scratch = built("gcc");
    let [mut target, bystander] = [(); 2].map(|()| scratch.start("./sites exact wait"));
    let recorder = start(&scratch, &format!("--alloc -p {}", target.pid()));
    let probed =
        [target.pid(), bystander.pid(), recorder.pid()].map(|pid| is_probed(pid, "libc.so"));
    assert_eq!(probed, [true, false, false]);

    let list = "unshare --mount sh -c 'mkdir -p t; mount -t tracefs none t; cat t/uprobe_events'";
    let group = format!("unspool_{}_", recorder.pid());
    assert!(scratch.run(list).contains(&group));
    drop(recorder);
    eventually("their removal", || (!scratch.run(list).contains(&group)).then_some(()));
    scratch.run("touch go end");
    assert!(target.child.wait().unwrap().success());
}
