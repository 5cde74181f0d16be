//! Real programs, held against elfutils' unwinder.

use super::{built, json, list};

#[test]
fn every_address_is_the_one_that_eu_stack_finds() {
    let scratch = built("crashes/null_call", "");
    let python = "import threading, time\nsleeper = lambda: sorted([1], key=lambda _: time.sleep(600))\n\
        [threading.Thread(target=sleeper).start() for _ in range(2)]\nprint('ready', flush=True)\nsleeper()";
    scratch.write("threads.py", python);
    scratch.write(
        "calls.sh",
        "mkfifo quiet; wait_here() { echo ready; read -r _ <> quiet; }; eval wait_here",
    );
    for program in ["/usr/bin/python3 threads.py", "bash calls.sh"] {
        scratch.core_when_ready(program);
        let theirs = scratch.run("eu-stack -q -n 0 --core core | awk '/^#/ { print $2 }'");
        let number = |hex: &str| u64::from_str_radix(&hex[2..], 16).unwrap();
        let dump = json(&scratch, "core");
        assert!(list(&dump["threads"]).iter().all(|thread| thread["complete"] == true), "{dump}");
        let frames = list(&dump["threads"]).iter().flat_map(|thread| list(&thread["frames"]));
        let real = frames.filter(|frame| frame["inlined"] == false && frame["address"].is_string());
        let ours: Vec<_> = real.map(|frame| number(frame["address"].as_str().unwrap())).collect();
        assert!(ours.len() > 10);
        assert_eq!(ours, theirs.lines().map(number).collect::<Vec<_>>(), "{program}");
    }
}
