//! `unspool swift`, on a program from the real compiler. SwiftRemoteMirror, which that program
//! asks about itself, is the oracle.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use serde_json::Value;
use unspool_testkit::{Scratch, environment};

use crate::heap::damage::survives_damage;
use crate::heap::{at_rest, built, json, number, refused};
use crate::list;

const ITERATION: &str = "SWIFT_DEBUG_ENABLE_METADATA_ALLOCATION_ITERATION";
const BACKTRACES: &str = "SWIFT_DEBUG_ENABLE_METADATA_BACKTRACE_LOGGING";

/// A folder with the program in it, and the command that starts it with `variables` set.
fn zoo(variables: &[&str]) -> (Scratch, String) {
    static PROGRAM: OnceLock<Vec<u8>> = OnceLock::new();
    let root = environment("swift").display().to_string();
    let system = format!("{root}/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let program = PROGRAM.get_or_init(|| {
        let scratch = built(&format!(
            "cp $W/swift/zoo.swift . && gcc -fPIC -c $W/swift/mirror.c && \
             bash $W/swift/in-root.sh {root} swiftc -use-ld=lld zoo.swift mirror.o -o zoo \
             -lswiftRemoteMirror -Xlinker -dynamic-linker=$(echo {system}/ld-linux-*)"
        ));
        std::fs::read(scratch.path("zoo")).unwrap()
    });
    let scratch = built("true");
    scratch.write("built", program);
    // Another test's child may still hold the file that this process wrote.
    scratch.run("install built zoo");
    let variables: String = variables.iter().map(|name| format!("{name}=1 ")).collect();
    let libraries = format!("{system}:{root}/usr/libexec/swift/lib/swift/linux");
    // The runtime's own crash handler would come between `SIGABRT` and the core.
    (
        scratch,
        format!("env {variables} SWIFT_BACKTRACE=enable=no LD_LIBRARY_PATH={libraries} ./zoo"),
    )
}

/// The oracle's lines of one kind, without that first column.
fn mirror(scratch: &Scratch, kind: &str) -> BTreeSet<String> {
    let text = scratch.read("mirror");
    let lines = text.lines().filter_map(|line| line.strip_prefix(kind)?.strip_prefix('\t'));
    let lines: BTreeSet<_> = lines.map(str::to_owned).collect();
    assert!(!lines.is_empty(), "the oracle has no {kind}");
    lines
}

/// A value as the oracle prints it.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(all) => all.iter().map(plain).collect::<Vec<_>>().join(" "),
        Value::Object(code) => plain(&code["address"]),
        other => other.to_string(),
    }
}

fn rows(all: &Value, columns: &[&str]) -> BTreeSet<String> {
    let row = |one: &Value| columns.iter().map(|c| plain(&one[c])).collect::<Vec<_>>().join("\t");
    list(all).iter().map(row).collect()
}

#[test]
fn metadata_in_a_core_is_what_remote_mirror_sees() {
    let (scratch, zoo) = zoo(&[ITERATION, BACKTRACES]);
    scratch.core_when_ready(&zoo);
    let ask =
        |command: &str, key: &str| json(&scratch, &format!("swift {command} core"))[key].take();

    let cache = ask("dump-conformance-cache", "conformances");
    assert_eq!(rows(&cache, &["metadata", "type", "protocol"]), mirror(&scratch, "conformance"));
    let raw = ask("dump-raw-metadata --backtrace", "allocations");
    assert_eq!(rows(&raw, &["address", "size", "tag", "tag_name"]), mirror(&scratch, "allocation"));
    assert!(mirror(&scratch, "backtrace").is_superset(&rows(&raw, &["address", "backtrace"])));
    let nodes = ask("dump-cache-nodes", "nodes");
    assert_eq!(rows(&nodes, &["address", "left", "right"]), mirror(&scratch, "node"));

    let ours = rows(&ask("dump-generic-metadata", "metadata"), &["address", "name"]);
    let theirs = mirror(&scratch, "generic");
    // It cannot name a type in an extension, and puts an address in a private type's name.
    let comparable = theirs.iter().filter(|row| !row.ends_with('?') && !row.contains(" in $"));
    let differing: Vec<_> = comparable.filter(|row| !ours.contains(*row)).collect();
    assert!(differing.is_empty() && ours.len() == theirs.len(), "{differing:?} in {ours:#?}");

    // The toolchain's demangler must give each plain name back.
    let mangled = rows(&ask("dump-generic-metadata --mangled", "metadata"), &["address", "name"]);
    let unmangled = mangled.iter().filter(|row| !row.contains("\t$s")).count();
    assert!(unmangled * 10 < mangled.len(), "{mangled:#?}");
    scratch.write("mangled", Vec::from_iter(mangled).join("\n") + "\n");
    let root = environment("swift").display().to_string();
    let demangle = format!("bash $W/swift/in-root.sh {root} swift demangle --no-sugar < mangled");
    assert_eq!(BTreeSet::from_iter(scratch.run(&demangle).lines().map(str::to_owned)), ours);

    scratch.run("ln core link");
    refused(&scratch, "swift dump-arrays core --output-file link", "it is also an input");
    for (command, text) in [
        ("dump-conformance-cache", "Conformance: zoo.Point: zoo.Named\n"),
        ("dump-conformance-cache", "Conformance: Swift.Int: zoo.Named (does not conform)\n"),
        ("dump-raw-metadata", " tag: 17 (GenericClassMetadata)\n"),
        ("dump-raw-metadata --summary", "\tGenericClassMetadata\n"),
        ("dump-generic-metadata", "\tfalse\tzoo.Cage<Swift.Int>\n"),
        ("dump-generic-metadata --summary", "\t1\tzoo.Cage<Swift.Int>\n"),
        ("dump-generic-metadata --backtrace", " function for zoo.Cage | "),
        ("dump-generic-metadata --backtrace-long", " function for zoo.Cage\n"),
        ("dump-cache-nodes", "Address\tTag\tTag Name\tSize\tLeft\tRight\n"),
    ] {
        scratch.run(&format!("./unspool swift {command} core --output-file out"));
        assert!(scratch.read("out").contains(text), "{command} lacks {text:?}");
    }
}

#[test]
fn tasks_and_actors_are_those_that_the_program_made() {
    let (scratch, zoo) = zoo(&[]);
    let running = at_rest(&scratch, &zoo);
    let command = format!("swift dump-concurrency {}", running.pid());
    let all = json(&scratch, &command);
    let tasks = list(&all["tasks"]);
    let task = |address: &Value| tasks.iter().find(|task| task["address"] == *address).unwrap();

    let ours =
        rows(&all["tasks"], &["address", "id", "resume_function", "children", "async_backtrace"]);
    let theirs = mirror(&scratch, "task");
    assert!(theirs.len() == 8 && ours.is_superset(&theirs), "{ours:#?} {theirs:#?}");
    let branch = task(&tasks[0]["children"][0]);
    assert_eq!((&branch["parent"], list(&branch["children"]).len()), (&tasks[0]["address"], 3));
    for leaf in list(&branch["children"]).iter().map(task) {
        assert_eq!(leaf["parent"], branch["address"]);
        assert!(leaf["async_backtrace"].to_string().contains("zoo.leaf() async"), "{leaf}");
    }

    let actor = |name: &str| list(&all["actors"]).iter().find(|a| a["type"] == name).unwrap();
    let state = |name| (plain(&actor(name)["state"]), list(&actor(name)["jobs"]).len());
    assert_eq!((state("zoo.Idle"), state("zoo.Busy")), (("idle".into(), 0), ("running".into(), 2)));
    let on_threads: Vec<_> = tasks.iter().filter(|task| !task["thread"].is_null()).collect();
    assert!(on_threads.len() == 1 && plain(&on_threads[0]["flags"]).contains("running"));
    let text = scratch.run(&format!("./unspool {command}"));
    for part in ["`--Task", "* 3 child tasks", "zoo.rest() async -> () in zoo", "job queue: Task"] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

#[test]
fn a_stripped_program_shows_its_objects_arrays_and_retain_cycles() {
    let (scratch, zoo) = zoo(&[]);
    scratch.build("strip zoo");
    let running = at_rest(&scratch, &zoo);
    let pid = running.pid();

    let types = rows(&json(&scratch, &format!("heap {pid}"))["types"], &["blocks", "name"]);
    for expected in [
        "1001\tzoo.Animal",
        "1\tzoo.Cage<Swift.Dictionary<Swift.String, zoo.Point>>",
        "1\tzoo.Cage<(Swift.Int) -> Swift.Bool>",
        "1\tzoo.Outer<Swift.Int>.Inner<Swift.String>",
        "1\tSwift.Array<Swift.Int>.Extra",
        "1\tzoo.Secret",
    ] {
        assert!(types.contains(expected), "{expected} is not in {types:#?}");
    }
    let arrays = json(&scratch, &format!("swift dump-arrays {pid}"));
    let arrays = rows(&arrays["arrays"], &["count", "is_class", "element"]);
    assert!(arrays.contains("777\tfalse\tzoo.Point"), "{arrays:#?}");
    assert!(arrays.iter().any(|row| row.starts_with("1000\ttrue\t")), "{arrays:#?}");

    // The oracle loses blocks of its own, which have no type.
    let leaks = json(&scratch, &format!("heap --leaks {pid}"));
    let typed: Vec<_> =
        list(&leaks["leaks"]).iter().filter(|leak| !leak["type"].is_null()).collect();
    let sum = |figure: &str| typed.iter().map(|leak| number(&leak[figure])).sum::<u64>();
    let names: BTreeSet<_> = typed.iter().map(|leak| plain(&leak["type"])).collect();
    assert_eq!(Vec::from_iter(names), ["zoo.Owner", "zoo.Pet"]);
    assert_eq!((sum("blocks"), sum("cycles")), (10, 5));
}

#[test]
fn a_missing_debug_variable_is_named() {
    let (scratch, plain) = zoo(&[]);
    let running = scratch.start(&plain);
    for command in ["dump-raw-metadata", "dump-generic-metadata", "dump-cache-nodes"] {
        refused(&scratch, &format!("swift {command} {}", running.pid()), ITERATION);
    }
    let running = scratch.start(&format!("env {ITERATION}=1 {plain}"));
    refused(
        &scratch,
        &format!("swift dump-raw-metadata --backtrace {}", running.pid()),
        BACKTRACES,
    );
}

#[test]
fn a_missing_or_unknown_runtime_is_refused() {
    let scratch = built(
        "gcc -O2 -pthread $W/states.c -o states && gcc -shared -xc /dev/null -o libswiftCore.so",
    );
    for (preload, cause) in
        [("", "no Swift runtime"), ("./libswiftCore.so", "not one that unspool knows")]
    {
        let running = scratch.start(&format!("env LD_PRELOAD={preload} ./states crowd 1 0"));
        refused(&scratch, &format!("swift dump-arrays {}", running.pid()), cause);
    }
}

#[test]
fn a_core_with_random_damage_never_crashes_a_command() {
    let (scratch, zoo) = zoo(&[ITERATION, BACKTRACES]);
    scratch.core_when_ready(&zoo);
    let commands = [
        "swift dump-conformance-cache",
        "swift dump-raw-metadata",
        "swift dump-generic-metadata --mangled",
        "swift dump-cache-nodes",
        "swift dump-arrays",
        "swift dump-concurrency",
        "heap",
    ];
    survives_damage(&scratch, &commands, 21);
}
