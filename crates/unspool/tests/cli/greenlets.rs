//! A greenlet's stack is complete at its entry. What lies above that belongs to another.

use unspool_testkit::{Folded, Scratch, environment};

use crate::UNSPOOL;
use crate::bad_stacks::taken_every_way;

/// The names of the Python functions in a stack.
fn functions(frames: &[String]) -> Vec<&str> {
    frames.iter().filter_map(|frame| Some(frame.split_once(" (")?.0)).collect()
}

fn ends_at_its_entry(python: &str) {
    let (scratch, program) = (Scratch::new(), format!("{python} $W/python/greenlets.py"));
    // The perf back end has no Python frames.
    for (way, stacks) in taken_every_way(&scratch, &program).iter().filter(|it| it.0 != "perf") {
        let working = stacks.with("work*");
        let whole = working.complete();
        assert!(whole.total() > 0 && whole.total() * 10 >= working.total() * 9, "{way}:\n{stacks}");
        assert_eq!(working.with("Py_* * task*").total(), 0, "{way}:\n{working}");
        for (frames, _) in &whole.0 {
            assert_eq!(functions(frames), ["task", "work"], "{way}: {frames:?}");
        }
    }

    // Nearly all of this is spent switching. Then it waits, since names are read from a live process.
    let switches = "import greenlet, time\ndef ping():\n while 1: top.switch()\ntop = greenlet.getcurrent()\n\
                    def pong(other):\n for _ in range(900000): other.switch()\n\
                    pong(greenlet.greenlet(ping))\ntime.sleep(1)";
    scratch.run(&format!("{UNSPOOL} record -F 4999 -o out.folded {python} -c '{switches}'"));
    let whole = Folded::parse(&scratch.read("out.folded")).complete();
    let (ping, pong) = (whole.with("ping*"), whole.with("pong*"));
    assert!(ping.total() > 0 && ping.with("_start").total() == 0, "{ping}");
    assert!(pong.total() > 0 && pong.with("^ _start").total() == pong.total(), "{pong}");
}

#[test]
fn greenlet_1_which_is_written_in_c() {
    ends_at_its_entry(&environment("greenlet-1").join("bin/python3").display().to_string());
}

#[test]
fn debians_greenlet_2_which_is_stripped() {
    ends_at_its_entry("/usr/bin/python3");
}

#[test]
fn greenlet_3() {
    ends_at_its_entry(&environment("greenlet-3").join("bin/python3").display().to_string());
}
