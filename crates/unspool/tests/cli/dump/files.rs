//! Finding the files that a core needs, and only the right builds of them.

use serde_json::Value;
use unspool_testkit::Scratch;

use super::{PLAIN, assert_complete, built, functions, json, list, printed};

fn module(scratch: &Scratch, flags: &str, name: &str) -> Value {
    let listed = json(scratch, format!("--modules core {flags}"));
    let is_named = |module: &&Value| module["path"].as_str().unwrap().ends_with(name);
    list(&listed["modules"]).iter().find(is_named).unwrap().clone()
}

fn build_id(scratch: &Scratch, file: &str) -> String {
    scratch.run(&format!("readelf -n {file} | sed -n 's/.*Build ID: //p'")).trim().to_owned()
}

#[test]
fn a_program_that_has_moved_is_found_by_each_flag() {
    let scratch = built("shapes", "-static -DNO_DLOPEN");
    scratch.core_when_ready("./shapes plain 0");
    let id = build_id(&scratch, "shapes");
    scratch.run(
        "mkdir -p root/$PWD folder && cp shapes root/$PWD && cp shapes folder && mv shapes moved",
    );
    let (text, warnings) = printed(&scratch, "./unspool dump core");
    assert!(
        text.contains("[incomplete: missing-file]") && text.contains("?? in shapes+0x"),
        "{text}"
    );
    assert!(warnings.contains(&id) && warnings.contains("try --exe"), "{warnings}");
    assert!(scratch.run("./unspool dump --modules core").contains(&format!("{id} missing ")));
    for flags in ["--exe moved", "--sysroot root", "--debug-dir folder"] {
        assert_complete(&json(&scratch, format!("core {flags}"))["threads"][0], &PLAIN);
        assert_eq!(module(&scratch, flags, "shapes")["status"], "found");
    }
}

#[test]
fn a_library_from_another_build_is_named_and_gives_no_names() {
    for id in ["sha1", "none"] {
        let scratch = Scratch::new();
        std::os::unix::fs::symlink(super::UNSPOOL, scratch.path("unspool")).unwrap();
        // A core has each file's first page, so the code has to lie on another.
        let library = |flags| {
            format!(
                "gcc {flags} -g -shared -fPIC -Wl,-z,separate-code,--build-id={id} -Dmain=enter $W/crashes/null_pointer.c -o libcrash.so"
            )
        };
        scratch.write("host.c", "int enter(int, char **); int main(void) { return enter(0, 0); }");
        scratch.build(&format!("{} && gcc host.c ./libcrash.so -o host", library("-O2")));
        scratch.crash("./host");
        assert_complete(&json(&scratch, "core")["threads"][0], &["update", "enter", "main"]);
        assert_eq!(
            module(&scratch, "", "libcrash.so")["status"],
            if id == "none" { "unchecked" } else { "found" }
        );

        scratch.build(&library("-O0"));
        let (_, warnings) = printed(&scratch, "./unspool dump core");
        assert!(
            warnings.contains("libcrash.so: it is not the build") && warnings.lines().count() == 1,
            "{warnings}"
        );
        assert_eq!(functions(&json(&scratch, "core")["threads"][0]), ["?"]);
        assert_eq!(module(&scratch, "", "libcrash.so")["status"], "wrong-build");
        let (_, warnings) = printed(&scratch, "./unspool dump core --exe libcrash.so");
        assert!(warnings.contains("ignoring libcrash.so"), "{warnings}");
    }
}

#[test]
fn debuginfod_serves_the_executable_and_its_symbols() {
    let scratch = built("shapes", "-static -DNO_DLOPEN");
    scratch.build("mkdir served && objcopy --only-keep-debug shapes served/debug && strip shapes");
    scratch.core_when_ready("./shapes plain 0");
    let id = build_id(&scratch, "shapes");
    // The protocol is plain files, and Debian's server cannot be bound to loopback alone.
    let folder = format!("served/buildid/{id}");
    scratch.run(&format!(
        "mkdir -p {folder} && mv shapes {folder}/executable && mv served/debug {folder}/debuginfo"
    ));
    let serve = "exec python3 -u -m http.server --bind 127.0.0.1 -d served 0 2> /dev/null";
    let mut server = unspool_testkit::Running::new(scratch.command(serve));
    let greeting = server.line();
    let url = greeting.split(['(', ')']).nth(1).unwrap();
    let dump = scratch.run(&format!("DEBUGINFOD_URLS={url} ./unspool dump --json core"));
    assert_complete(&serde_json::from_str::<Value>(&dump).unwrap()["threads"][0], &PLAIN);
}
