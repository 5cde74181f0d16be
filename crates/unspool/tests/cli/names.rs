//! One function is one row, whatever its addresses, and two are two, whatever their names.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use unspool_testkit::{Scratch, environment};

use crate::{UNSPOOL, list};

fn json(scratch: &Scratch, arguments: &str) -> Value {
    serde_json::from_str(&scratch.run(&format!("{UNSPOOL} {arguments} --json"))).unwrap()
}

fn record(scratch: &Scratch, file: &str, command: &str) {
    scratch.run(&format!("{UNSPOOL} record -F 999 -o {file} -- {command}"));
}

/// The names of the rows that start with one of `starts`, in order.
fn rows(scratch: &Scratch, arguments: &str, starts: &[&str]) -> Vec<String> {
    let table = json(scratch, arguments);
    let names = list(&table["functions"]).iter().map(|row| row["name"].as_str().unwrap());
    let names = names.filter(|name| starts.iter().any(|start| name.starts_with(start)));
    Vec::from_iter(BTreeSet::from_iter(names.map(str::to_owned)))
}

/// What Go's own pprof makes of `file`.
fn go_pprof(scratch: &Scratch, arguments: &str) -> String {
    scratch.run(&format!("go tool pprof {arguments}"))
}

/// Builds `shapes`, stripped, and gives the addresses that nm has for its functions.
fn stripped(scratch: &Scratch, flags: &str) -> BTreeMap<String, std::ops::Range<u64>> {
    scratch.build(&format!(
        "mkdir -p debug && gcc -O2 -pthread -Wl,--build-id {flags} $W/shapes.c -o debug/shapes
         strip debug/shapes -o shapes && nm -S debug/shapes > symbols"
    ));
    let function = |line: &str| {
        let [start, size, _, name] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let [start, size] = [start, size].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        Some((name.to_owned(), start..start + size))
    };
    scratch.read("symbols").lines().filter_map(function).collect()
}

#[test]
fn a_stripped_function_is_one_row_and_keeps_its_addresses() {
    // A static program has no index of its unwind entries.
    for flags in ["", "-static"] {
        let scratch = Scratch::new();
        let functions = stripped(&scratch, flags);
        record(&scratch, "a.pb.gz -o a.json -o a.folded", "./shapes plain 200");
        let name = |function: &str| format!("shapes+{:#x}", functions[function].start);
        let chain = ["main", "outer", "inner", "spin"].map(name).join(" ");
        unspool_testkit::Folded::parse(&scratch.read("a.folded"))
            .assert_chain(&name("spin"), &chain);

        let firefox: Value = serde_json::from_str(&scratch.read("a.json")).unwrap();
        let addresses = list(&firefox["threads"][0]["frameTable"]["address"]).iter();
        let base = firefox["meta"]["unspool"]["libBases"][0].as_u64().unwrap();
        let inside = |at: u64| functions["spin"].contains(&at) && at > functions["spin"].start;
        assert!(addresses.filter_map(Value::as_u64).any(|at| inside(base + at)));

        for file in ["a.pb.gz", "a.json"] {
            let named = rows(
                &scratch,
                &format!("report {file} --debug-dir debug"),
                &["spin", &name("spin")],
            );
            assert_eq!(named, ["spin"]);
        }
    }
}

#[test]
fn a_snapshot_names_stripped_functions_as_a_recording_does() {
    let scratch = Scratch::new();
    let inner = stripped(&scratch, "")["inner"].clone();
    let running = scratch.start("./shapes plain 0");
    running.until_asleep();
    let folded = scratch.run(&format!("{UNSPOOL} dump {} --format folded -o -", running.pid()));
    assert!(folded.contains(&format!(";shapes+{:#x};", inner.start)), "{folded}");
    let dump = json(&scratch, &format!("dump {}", running.pid()));
    let mut frames = list(&dump["threads"][0]["frames"]).iter();
    let frame = frames.find(|it| it["function_address"] == format!("{:#x}", inner.start)).unwrap();
    assert!(frame["function"].is_null() && frame["module_address"] != frame["function_address"]);
}

#[test]
fn a_saved_profile_of_bare_addresses_is_grouped_by_a_stripped_file() {
    use unspool_profile::{Format, Frame, LabelsId, Metric, Profile};
    let scratch = Scratch::new();
    let spin = stripped(&scratch, "")["spin"].clone();
    scratch.run("mkdir bare && mv shapes bare && rm -r debug");
    let id = unspool_binary::Elf::open(scratch.path("bare/shapes")).unwrap().build_id().cloned();
    let mut profile = Profile::new([Metric::samples()]);
    let path = scratch.path("bare/shapes").display().to_string();
    let module = Some(profile.add_module(&path, Some(&id.unwrap().to_string())));
    for address in [spin.start + 4, spin.end - 1].map(Some) {
        let frame = profile.add_frame(Frame { module, address, ..Frame::default() });
        let stack = profile.add_stack([frame], None);
        profile.add_sample(stack, LabelsId::NONE, &[1]);
    }
    let mut file = Vec::new();
    Format::Pprof.write(&profile, 0, &mut file).unwrap();
    scratch.write("a.pb.gz", file);
    let folded = scratch.run(&format!("{UNSPOOL} report a.pb.gz --debug-dir bare -o -"));
    assert_eq!(folded, format!("shapes+{:#x} 2\n", spin.start));
}

/// Builds `FOLDER/app`, whose `one.c` and `two.c` have the same static functions.
fn build_statics(scratch: &Scratch, folder: &str, compile: &str) {
    scratch.build(&format!(
        "mkdir -p {folder} && cd {folder} && cp $W/namesakes/* . && cp part.c one.c && cp part.c two.c
         {compile} -c -DENTRY=first one.c && {compile} -c -DENTRY=second two.c
         {compile} main.c one.o two.o -o app"
    ));
}

const STATICS: [&str; 3] = ["helper", "inlined", "shared"];
const APART: [&str; 5] =
    ["helper (one.c)", "helper (two.c)", "inlined (one.c)", "inlined (two.c)", "shared"];

#[test]
fn static_functions_stay_apart_however_they_are_built() {
    for (compile, expected) in [
        ("gcc -O1 -g", &APART[..]),
        ("gcc -O1 -g -flto", &APART),
        ("gcc -O1 -g -gsplit-dwarf", &APART),
        ("clang -O1 -g", &APART),
        ("gcc -O1", &APART[..2]),
    ] {
        let scratch = Scratch::new();
        build_statics(&scratch, ".", compile);
        record(&scratch, "a.pb.gz", "./app");
        assert_eq!(rows(&scratch, "report a.pb.gz", &STATICS), expected, "{compile}");
    }
}

#[test]
fn static_functions_stay_apart_in_every_format_and_match_in_another_build() {
    let scratch = Scratch::new();
    for folder in ["base", "new"] {
        build_statics(&scratch, folder, "gcc -O1 -g");
        record(&scratch, &format!("{folder}.pb.gz"), &format!("{folder}/app"));
    }
    for file in ["a.folded", "a.json", "a.callgrind", "a.pb.gz"] {
        scratch.run(&format!("{UNSPOOL} report base.pb.gz -o {file}"));
        assert_eq!(rows(&scratch, &format!("report {file}"), &STATICS), APART, "{file}");
    }
    scratch.run(&format!("{UNSPOOL} report base.pb.gz -o a.svg"));
    let (svg, top) = (scratch.read("a.svg"), go_pprof(&scratch, "-top base.pb.gz"));
    assert!(APART.iter().all(|name| svg.contains(name) && top.contains(name)), "{top}");
    assert_eq!(rows(&scratch, "report base.pb.gz new.pb.gz", &STATICS), APART);
    scratch.run(&format!("{UNSPOOL} diff base.pb.gz new.pb.gz -o diff.folded"));
    assert_eq!(rows(&scratch, "report diff.folded", &STATICS), APART);
}

#[test]
fn functions_of_two_libraries_stay_apart() {
    let scratch = Scratch::new();
    scratch.build(
        "for entry in first second; do
             gcc -O1 -shared -fPIC -DENTRY=$entry $W/namesakes/part.c -o lib$entry.so
             strip -g lib$entry.so
         done
         gcc $W/namesakes/main.c -L. -lfirst -lsecond -Wl,-rpath,'$ORIGIN' -o app",
    );
    record(&scratch, "a.pb.gz", "./app");
    let found = rows(&scratch, "report a.pb.gz", &["helper"]);
    assert_eq!(found, ["helper (libfirst.so)", "helper (libsecond.so)"]);
}

#[test]
fn python_functions_stay_apart_and_match_after_their_lines_move() {
    let lambdas = "<lambda> (twins.py:29), <lambda> (twins.py:30)";
    for (version, expected) in [
        (
            "3.9",
            "<listcomp> (twins.py:31), <listcomp> (twins.py:32), run (twins.py:17), run (twins.py:22)",
        ),
        ("3.12", "Parser.run (twins.py), Writer.run (twins.py)"),
    ] {
        let (scratch, home) = (Scratch::new(), environment(&format!("python-{version}")));
        scratch.build(&format!("strip -g {}/bin/python3 -o python", home.display()));
        let python = format!("env PYTHONHOME={} ./python twins.py", home.display());
        scratch.run("cp $W/namesakes/twins.py .");
        record(&scratch, "base.pb.gz", &format!("{python} 0.1 0.02"));
        scratch.run("printf '\\n\\n\\n' | cat - $W/namesakes/twins.py > twins.py");
        record(&scratch, "new.pb.gz", &format!("{python} 0.02 0.1"));

        let folder = format!("{}/", scratch.path("").canonicalize().unwrap().display());
        let starts = ["<lambda", "<listcomp", "run", "Parser", "Writer"];
        let is_ours = |name: &str| name.contains("twins.py");
        let mut found = rows(&scratch, "report new.pb.gz", &starts);
        found.retain(|name| is_ours(name));
        assert_eq!(found.join(", ").replace(&folder, ""), format!("{lambdas}, {expected}"));

        // Of each pair the first has shrunk and the second has grown, and neither is new or gone.
        let diff = json(&scratch, "diff base.pb.gz new.pb.gz");
        for (index, name) in found.iter().enumerate() {
            let end = &name[name.rfind("twins.py").unwrap()..];
            let is_it =
                |it: &str| it.split(' ').next() == name.split(' ').next() && it.ends_with(end);
            let row =
                list(&diff["functions"]).iter().find(|it| is_it(it["name"].as_str().unwrap()));
            let total = &row.unwrap_or_else(|| panic!("no {name} in {diff}"))["total"];
            let [before, after] = ["before", "after"].map(|side| total[side].as_f64().unwrap());
            assert!(
                before.min(after) > 0.0 && (before < after) == (index % 2 == 1),
                "{name}: {total}"
            );
        }
    }
}

#[test]
fn lua_functions_stay_apart() {
    let scratch = Scratch::new();
    scratch.run("cp $W/namesakes/twins.lua .");
    record(&scratch, "a.pb.gz", "luajit twins.lua");
    let expected = ["run (twins.lua:11)", "run (twins.lua:8)"];
    for file in ["b.pb.gz", "b.json", "b.callgrind"] {
        scratch.run(&format!("{UNSPOOL} report a.pb.gz -o {file}"));
        assert_eq!(rows(&scratch, &format!("report {file}"), &["run "]), expected, "{file}");
    }
    let top = go_pprof(&scratch, "-top a.pb.gz");
    assert!(expected.iter().all(|name| top.contains(name)), "{top}");
}
