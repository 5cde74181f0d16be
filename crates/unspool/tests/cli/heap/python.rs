//! CPython's objects, against the interpreter's own counts.

use unspool_testkit::{Folded, environment};

use super::*;

#[track_caller]
fn assert_counted(scratch: &Scratch, command: &str) -> Value {
    let running = at_rest(scratch, &format!("{command} -S $W/heap/objects.py"));
    let truth: Value = serde_json::from_str(&scratch.read("truth")).unwrap();
    let heap = json(scratch, &format!("heap {}", running.pid()));
    assert_eq!(list(&heap["problems"]), [] as [Value; 0], "{command}");
    let count = |name: &str| {
        list(&heap["types"])
            .iter()
            .find(|it| it["name"] == name)
            .map_or(0, |it| number(&it["blocks"]))
    };
    for (name, own) in truth["types"].as_object().unwrap() {
        assert_eq!(count(name), number(own), "{name} in {command}");
    }
    assert!((40_000..40_100).contains(&count("float")), "{command}: {}", count("float"));
    // The program allocates and frees a few blocks after it has counted them.
    if let Some(pools) = list(&heap["allocators"]).iter().find(|it| it["name"] == "pymalloc") {
        let (found, own) = (number(&pools["in_use"]["blocks"]), number(&truth["blocks"]));
        // Its own count takes in the larger blocks, which it leaves to malloc.
        assert!((found..found + 3500).contains(&own), "{command}: {found} and {own}");
    }

    let retained =
        scratch.run(&format!("./unspool heap --retained {} --format folded", running.pid()));
    let logs =
        Folded::parse(&retained).with("^ __main__.sessions list __main__.Session * bytes").total();
    assert!((4_000_000..5_200_000).contains(&logs), "{command}: {logs}");
    let why = json(scratch, &format!("heap {} --why {:x}", running.pid(), number(&truth["log"])));
    assert_eq!(why["root"]["name"], "__main__.sessions", "{command}");
    heap
}

fn python(name: &str) -> String {
    format!("{}/bin/python3", environment(name).display())
}

/// The lab runs this with each release. A free-threaded one keeps its objects in mimalloc.
#[test]
fn objects_are_counted_by_type_and_held_by_globals() {
    let heap = assert_counted(&built("true"), &python("python"));
    assert!(["pymalloc", "mimalloc"].iter().any(|name| heap["allocators"][0]["name"] == *name));
}

#[test]
fn objects_are_found_in_small_pools_and_in_malloc() {
    let scratch = built("true");
    let in_jemalloc = format!("{} PYTHONMALLOC=malloc /usr/bin/python3", PRELOADED[0].1);
    // Up to 3.10, the lists of the collector start in a block that points to everything.
    let [older, old] = ["python-3.9", "python-3.10"].map(python);
    for (command, name) in [(older, "pymalloc"), (old, "pymalloc"), (in_jemalloc, "jemalloc")] {
        assert_eq!(assert_counted(&scratch, &command)["allocators"][0]["name"], name);
    }
}
