//! Who holds what, against the program's own record.

use std::collections::BTreeMap;

use unspool_testkit::Folded;

use super::*;

fn holders() -> Scratch {
    built(
        "gcc -shared -fPIC $W/heap/holders_library.c -o libholders.so && \
         g++ -pthread $W/heap/holders.cc -o holders -L. -lholders -Wl,-rpath,'$ORIGIN',-z,now",
    )
}

#[track_caller]
fn assert_retained(scratch: &Scratch, target: impl std::fmt::Display) {
    let found =
        Folded::parse(&scratch.run(&format!("./unspool heap --retained {target} --format folded")));
    let (truth, mut expected) = (scratch.read("truth"), BTreeMap::<&str, u64>::new());
    for (path, size) in truth.lines().filter_map(|line| line.rsplit_once(' ')) {
        *expected.entry(path).or_default() += size.parse::<u64>().unwrap();
    }
    assert_eq!(expected.len(), 11);
    for (path, bytes) in expected {
        let mut own = found.with(&format!("^ {path}"));
        own.0.retain(|(frames, _)| frames.len() == path.split(' ').count());
        assert_eq!(own.total(), bytes, "{path} in\n{found}");
    }
    assert_eq!(found.with("^ counted_buffer Buffer").0.len(), 1, "{found}");
    let heap = json(scratch, &format!("heap {target}"));
    assert_eq!(found.total(), number(&heap["in_use"]["bytes"]));
}

#[test]
fn each_root_has_what_it_alone_keeps_alive() {
    let scratch = holders();
    assert_retained(&scratch, at_rest(&scratch, "./holders").pid());
    for program in ["./holders", &format!("{} ./holders", PRELOADED[0].1)] {
        scratch.core_when_ready(program);
        assert_retained(&scratch, "core");
    }
}

#[test]
fn roots_and_types_are_ranked_by_what_they_retain() {
    let scratch = holders();
    scratch.core_when_ready("./holders");
    let report = json(&scratch, "heap --retained core");
    let named = |part: &str, name: &str| {
        list(&report[part]).iter().find(|it| it["name"] == name).unwrap().clone()
    };
    let roots =
        ["ring", "in_tls", "serve", "[shared]"].map(|name| named("roots", name)["kind"].clone());
    assert_eq!(roots, ["global", "thread-local", "stack", "shared"]);
    // The nodes hold a buffer with its data, and a block without a type.
    let node = named("types", "Node");
    assert_eq!([&node["own"]["blocks"], &node["retained"]["blocks"]], [1013, 1016]);
    let text = scratch.run("./unspool heap --retained core");
    let row = text.lines().find(|line| line.contains(" even ")).unwrap();
    assert!(row.contains("a global in holders") && row.ends_with("Session"), "{text}");
}

#[test]
fn two_snapshots_are_compared_by_root() {
    let scratch = holders();
    for (name, preload) in [("before", ""), ("after", PRELOADED[0].1)] {
        let running = at_rest(&scratch, &format!("{preload} ./holders"));
        scratch.run(&format!("./unspool heap --retained {} -o {name}.pb.gz", running.pid()));
    }
    assert!(scratch.run("./unspool diff before.pb.gz after.pb.gz").contains("Node"));
}

#[test]
fn why_gives_a_shortest_path_from_a_root() {
    let scratch = holders();
    scratch.core_when_ready("./holders");
    let deep = scratch.read("deep").trim().to_owned();
    let inside = u64::from_str_radix(&deep[2..], 16).unwrap() + 100;
    let why = json(&scratch, &format!("heap core --why {inside:x}"));
    assert_eq!(why["root"]["name"], "chain");
    let steps = list(&why["path"]).iter().map(|it| (it["offset"].as_u64(), it["type"].as_str()));
    let node = Some("Node");
    assert_eq!(
        Vec::from_iter(steps),
        [(None, node), (Some(8), node), (Some(8), node), (Some(24), None)]
    );
    let text = scratch.run(&format!("./unspool heap core --why {deep}"));
    assert!(text.starts_with("It is held by chain, a global") && text.contains(&deep), "{text}");

    let leaks = json(&scratch, "heap --leaks core");
    let lost = leaks["leaks"][0]["addresses"][0].as_str().unwrap();
    assert!(scratch.run(&format!("./unspool heap core --why {lost}")).starts_with("It is leaked"));
    refused(&scratch, "heap core --why 0x10", "no block in use contains 0x10");
}

#[test]
fn a_python_function_s_variable_is_a_root_of_its_thread() {
    let scratch = built("true");
    let script = "import threading, time
def wait(passed):
    print('ready', flush=True)
    time.sleep(600)
def work():
    rows = [bytearray(1000) for _ in range(3000)]
    wait(rows)
threading.Thread(target=work).start()
time.sleep(600)
";
    scratch.write("job.py", script);
    let running = at_rest(&scratch, "/usr/bin/python3 job.py");
    let report = json(&scratch, &format!("heap --retained {}", running.pid()));
    let summary = json(&scratch, &format!("heap {}", running.pid()));
    assert!(number(&summary["resident"]["mmapped"]) > 0, "{}", summary["resident"]);
    let root = &report["roots"][0];
    assert!(root["name"] == "rows in work" && root["kind"] == "python-local", "{root}");
    assert!(
        root["thread"] != running.pid() && number(&root["retained"]["bytes"]) > 3_000_000,
        "{root}"
    );
}
