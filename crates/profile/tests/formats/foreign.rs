//! Formats that unspool does not read are refused by their names.

use unspool_testkit::Scratch;

use crate::example::{read, try_read};

#[track_caller]
fn assert_refused(input: impl AsRef<[u8]>, name: &str) {
    let error = try_read(input).map(drop).unwrap_err().to_string();
    assert!(error.contains(name) && error.contains("unspool reads pprof"), "{name}: {error}");
}

#[test]
fn files_that_real_tools_wrote() {
    let scratch = Scratch::new();
    scratch.build("go build -o selfprofile $W/selfprofile/main.go");
    scratch.run(
        "./selfprofile others
         valgrind -q --tool=massif --massif-out-file=massif true
         valgrind -q --tool=dhat --dhat-out-file=dhat true
         /usr/bin/python3 -m cProfile -o pstats -m this; /usr/bin/python3 -m cProfile -m site > table
         tar cf tar massif",
    );
    for (file, name) in [
        ("heap.1", "legacy format of pprof"),
        ("goroutine.1", "legacy format of pprof"),
        ("mutex.1", "legacy format of pprof"),
        ("goroutine.2", "a dump of goroutines"),
        ("trace", "a Go execution trace"),
        ("massif", "Massif"),
        ("dhat", "DHAT"),
        ("pstats", "cProfile"),
        ("table", "cProfile"),
        ("tar", "a tar archive"),
    ] {
        assert_refused(std::fs::read(scratch.path(file)).unwrap(), name);
    }
}

#[test]
fn files_in_the_form_of_other_tools() {
    for (input, name) in [
        ("Attaching 1 probe...\n\n@[\n    read+12\n    main+40\n]: 7\n", "bpftrace"),
        ("\n@stacks[\n    read+12\n]: 7\n", "bpftrace"),
        ("@[bash]: 12\n@[sshd]: 3\n", "bpftrace"),
        ("app  71 cpu-clock:\n\t4011a0 run+0x10 (/opt/app)\n", "without times"),
        ("# Samples: 4K of event 'cycles'\n#\n    60.00%  app  app  [.] run\n", "perf report"),
        ("    read\n    main\n    -                app (71)\n        7\n", "BCC"),
        (r#"{"nodes": [], "startTime": 0}"#, "Chrome or Node.js"),
        (r#"[{"name": "a", "ph": "X"}]"#, "Chrome's format"),
        ("\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\0\0\0\0", "legacy format of pprof"),
        ("\x01\x02\x03\0\x04", "binary data"),
        ("Dear reader,\nthis is a letter.\n", "in no format that unspool knows"),
    ] {
        assert_refused(input, name);
    }
}

#[test]
fn folded_stacks_may_look_like_them() {
    for line in [
        "@main;run 1",
        "gmon_start;f 1",
        "heap profile: 1",
        "events: tick 1",
        "[{}];f 1",
        "BZh;f 1",
    ] {
        assert_eq!(read(line).total(0), 1, "{line}");
    }
}
