//! Runtimes, and programs that the shim must leave as they are.

use unspool_testkit::{Scratch, environment, eventually};

use super::{EVERY, assert_near, built, sums};
use crate::record::{RECORD, metric, save, start};
use crate::{AS_NOBODY, UNSPOOL};

#[test]
fn pythons_objects_count_under_the_line_that_made_them() {
    let free_threaded = environment("python-3.14t");
    let scratch = Scratch::new();
    scratch.build(&format!("strip -g {}/bin/python3 -o python", free_threaded.display()));
    let other = format!("env PYTHONHOME={} ./python", free_threaded.display());
    for python in ["/usr/bin/python3 -I", "env PYTHONMALLOC=malloc /usr/bin/python3", &other] {
        let said =
            save(&scratch, &format!("--alloc --alloc-interval 16K {python} $W/alloc/objects.py"));
        let truths = said.lines().next().unwrap().split(' ').map(|size| size.parse().expect(&said));
        let under = |name: &str, line: u32| {
            let stacks = metric(&scratch, name).0.into_iter();
            let place = format!("objects.py:{line})");
            stacks
                .filter(|stack| stack.0.iter().any(|it| it.ends_with(&place)))
                .map(|it| it.1)
                .sum::<u64>()
        };
        for (line, truth) in [8, 12].into_iter().zip(truths) {
            assert_near(under("inuse_space", line), truth, 15);
        }
        assert!(
            under("inuse_space", 17) < 100_000 && under("alloc_space", 17) > 10_000_000,
            "{said}"
        );
        assert!(said.contains("(objects.py:8)"), "{said}");
    }
}

#[test]
fn a_plugin_binds_to_the_operators_of_its_own_library() {
    let scratch = Scratch::new();
    scratch.build("g++ -O2 -shared -fPIC -DLIBRARY $W/alloc/operators.cc -o plugin.so");
    let script = "import ctypes; ctypes.CDLL(\"./plugin.so\").all()";
    let said =
        save(&scratch, &format!("--alloc --alloc-interval 1K /usr/bin/python3 -Sc '{script}'"));
    assert!(said.starts_with("caught\n"), "{said}");
}

#[test]
fn a_sanitized_program_still_runs() {
    let scratch = built("gcc -fsanitize=address");
    scratch.run(&format!("ASAN_OPTIONS=detect_leaks=0 {RECORD} -o out.pb.gz {EVERY} ./sites late"));
    assert_eq!(sums(&scratch, "inuse_space", ["main late"]), [7 << 20]);
}

#[test]
fn a_descendant_that_drops_the_shim_is_probed() {
    let scratch = built("gcc");
    let mut recorder = start(&scratch, &format!("-o out.pb.gz {EVERY} env -i ./sites late wait"));
    while !recorder.line().contains("sites is probed") {
        assert!(recorder.child.try_wait().unwrap().is_none());
    }
    scratch.run("touch go end");
    assert!(recorder.child.wait().unwrap().success());
    assert_eq!(sums(&scratch, "inuse_space", ["main late"]), [7 << 20]);
}

#[test]
fn a_program_outlives_a_killed_unspool() {
    let scratch = built("gcc");
    let command = "sh -c 'kill -KILL $PPID; ./sites crowd; echo $? >status'";
    scratch.try_run(&format!("TMPDIR=$PWD {RECORD} -o out.pb.gz {EVERY} {command} 2>errors"));
    let status = eventually("its end", || {
        std::fs::read_to_string(scratch.path("status")).ok().filter(|it| !it.is_empty())
    });
    assert_eq!((status.as_str(), scratch.read("errors").as_str()), ("0\n", ""));
}

#[test]
fn the_shim_stays_only_for_processes_that_are_left_running() {
    let scratch = Scratch::new();
    let record = format!("TMPDIR=$PWD {RECORD} -o out.pb.gz --alloc");
    assert_eq!(scratch.run(&format!("{record} true && ls")), "out.pb.gz\n");
    let daemon = "(until test -e go; do sleep 0.05; done; touch done) >/dev/null 2>errors &";
    scratch.run(&format!("{record} sh -c '{daemon}' && sleep 0.2 && {}", crate::record::GO));
    assert_eq!(scratch.read("errors"), "");
}

#[test]
fn a_heap_that_is_not_mallocs_is_named_with_what_to_use() {
    let scratch = built("gcc -static -s");
    let said = save(&scratch, "--alloc gofmt -l .");
    assert!(said.contains("gofmt is a Go program, whose heap is not malloc's; use Go's"), "{said}");
    let said = save(&scratch, "--alloc java -version");
    assert!(
        said.contains("runs a JVM, whose heap is not malloc's; for Java's objects, use"),
        "{said}"
    );
    let said = save(&scratch, "--alloc ./sites late");
    assert!(said.contains("sites is static and has no symbol for malloc"), "{said}");
}

#[test]
fn mistakes_and_missing_privileges_are_named_before_anything_runs() {
    let scratch = Scratch::new();
    scratch.run(&format!("chmod 777 . && cp {UNSPOOL} unspool"));
    for (line, message) in [
        (
            &*format!("{AS_NOBODY} ./unspool record --alloc touch ran"),
            "use sudo, or run `sudo setcap",
        ),
        (
            "./unspool record --alloc --backend perf touch ran",
            "only the bpf back end can record allocations",
        ),
        ("./unspool record --alloc --alloc-interval 0 touch ran", "a size from 1 to 64M"),
        ("./unspool record --alloc-interval 1K touch ran", "--alloc"),
        ("./unspool record --alloc -F 99 touch ran", "add --cpu"),
        ("./unspool record --alloc -a -d 0.1", "name processes with -p"),
    ] {
        let output = scratch.try_run(line);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(125) && said.contains(message), "{line}: {said}");
        assert_eq!(scratch.run("ls"), "unspool\n", "{line}");
    }
}
