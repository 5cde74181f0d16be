//! Cores in every wrapping and state of repair, and what is printed for them.

use super::{PLAIN, assert_complete, built, functions, json, printed, refused};

#[test]
fn a_core_is_the_same_compressed_or_piped() {
    let scratch = built("shapes", "-static -DNO_DLOPEN");
    scratch.core_when_ready("./shapes plain 0");
    let plain = printed(&scratch, "./unspool dump --json core");
    assert_complete(&json(&scratch, "core")["threads"][0], &PLAIN);
    for tool in ["cat", "zstd", "lz4", "lz4 -q -BD -B4", "xz", "gzip"] {
        let halves = format!("(head -c 9999 core | {tool}; tail -c +10000 core | {tool})");
        let from_file = format!("{tool} < core > packed; ./unspool dump --json packed");
        assert_eq!(printed(&scratch, &from_file), plain, "{tool}");
        assert_eq!(
            printed(&scratch, &format!("{halves} | ./unspool dump --json -")),
            plain,
            "{tool}"
        );
    }
    refused(
        &scratch,
        "cat core | TMPDIR=/nowhere ./unspool dump -; exit ${PIPESTATUS[1]}",
        "TMPDIR",
    );
}

#[test]
fn a_core_that_was_cut_short_gives_what_it_has_and_one_line() {
    let scratch = built("shapes", "-static -DNO_DLOPEN");
    scratch.core_when_ready("./shapes plain 0");
    for cut in ["head -c 65536 core", "head -c 65536 core | gzip | head -c -8"] {
        let (text, warnings) = printed(&scratch, &format!("{cut} > cut; ./unspool dump cut"));
        assert!(
            text.contains("pause") && text.contains("[incomplete: unreadable-memory]"),
            "{text}"
        );
        assert!(
            warnings.contains("cut short at 65536")
                && warnings.lines().filter(|line| !line.contains("has no build ID for")).count()
                    == 1,
            "{warnings}"
        );
    }
    refused(&scratch, "head -c 300 core > cut; ./unspool dump cut", "cut short");
}

#[test]
fn a_name_without_a_terminator_costs_one_line() {
    let scratch = built("shapes", "-static -DNO_DLOPEN");
    scratch.core_when_ready("./shapes plain 0");
    let sound = std::fs::read(scratch.path("core")).unwrap();
    let find = |what: &[u8]| sound.windows(what.len()).position(|window| window == what).unwrap();
    // The size of the list of files stands just before its type.
    let size = find(b"ELIFCORE\0") - 4;
    let length = u32::from_le_bytes(sound[size..][..4].try_into().unwrap()) as usize;
    for terminator in [find(b"CORE\0") + 4, size + 16 + length - 1] {
        let mut core = sound.clone();
        core[terminator] = b'x';
        scratch.write("damaged", core);
        let (text, warnings) = printed(&scratch, "./unspool dump damaged");
        assert!(text.contains("outer") && !text.contains("incomplete"), "{text}");
        assert!(warnings.contains("no terminator") && warnings.lines().count() == 1, "{warnings}");
    }
}

#[test]
fn what_is_no_usable_core_is_refused_with_its_cause() {
    let scratch = built("crashes/null_pointer", "");
    scratch.crash("./null_pointer");
    refused(&scratch, "./unspool dump nothing", "cannot read nothing: No such file");
    refused(&scratch, "./unspool dump .", "Is a directory");
    refused(&scratch, "./unspool dump /dev/null", "it is empty");
    refused(&scratch, "./unspool dump /dev/zero", "not a core file");
    refused(&scratch, "./unspool dump null_pointer", "a program or a library");
    refused(&scratch, "echo words | zstd > text; ./unspool dump text", "not a core file");
    refused(&scratch, "./unspool dump core --exe nothing", "--exe nothing");
    refused(&scratch, "./unspool dump core --sysroot nothing", "nothing");
    refused(&scratch, "./unspool dump core -o nowhere/out.folded", "nowhere");
    refused(&scratch, "cp core 123; ./unspool dump 123", "123 is ambiguous");
    assert_eq!(functions(&json(&scratch, "./123")["threads"][0])[0], "store");
    let other = r"printf '\363' | dd of=core bs=1 seek=18 conv=notrunc status=none";
    refused(&scratch, &format!("{other}; ./unspool dump core"), "RISC-V");
}

#[test]
fn the_text_tells_of_the_crash_and_has_colour_only_on_a_terminal() {
    let scratch = built("crashes/handler_aborts", "");
    scratch.crash("./handler_aborts");
    let text = scratch.run("./unspool dump core");
    let mut rest = text.as_str();
    for part in [
        "crashed with SIGABRT, raised by the process itself\n",
        "sp 0x0000",
        "Original fault: SIGSEGV (address not mapped) at 0x1230\n",
        " report at ",
        "<signal handler called>\n",
        " load at ",
        "handler_aborts.c:",
    ] {
        rest =
            rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is misplaced in\n{text}")).1;
    }
    let on_terminal = |setting| {
        scratch.run(&format!(
            "TERM=xterm NO_COLOR={setting} script -qec './unspool dump core' /dev/null"
        ))
    };
    assert!(
        !text.contains('\x1b')
            && on_terminal("").contains('\x1b')
            && !on_terminal("1").contains('\x1b')
    );
}

#[test]
fn an_overflowed_stack_is_complete_and_brief() {
    let scratch = built("states", "");
    scratch.crash("prlimit --stack=500000 ./states overflow");
    let text = scratch.run("./unspool dump core");
    assert!(
        text.contains("more times") && text.contains(" _start") && text.lines().count() < 30,
        "{text}"
    );
    assert!(functions(&json(&scratch, "core")["threads"][0]).len() > 5000);
}

#[test]
fn a_smashed_stack_ends_with_a_reason_in_every_format() {
    let scratch = built("shapes", "");
    scratch.core_when_ready("./shapes smashed 0");
    let thread = &json(&scratch, "core -o out.folded")["threads"][0];
    assert_eq!(
        (&thread["complete"], &thread["reason"]),
        (&false.into(), &"zero-return-address".into())
    );
    assert_eq!(functions(thread).last(), Some(&"smasher"));
    assert!(
        scratch.read("out.folded").starts_with("[incomplete: zero-return-address];smasher;spin;")
    );
    assert_eq!(scratch.run("./unspool dump core --format folded"), scratch.read("out.folded"));
}

#[test]
fn the_fault_under_a_handler_has_its_own_signal() {
    let scratch = built("faults", "");
    let mut cases = vec![("ill", "SIGILL"), ("bus", "SIGBUS"), ("segv", "SIGSEGV")];
    let mut ways = vec!["with-siginfo"];
    // Only x86-64 traps on division, and says what happened in the signal's context.
    if cfg!(target_arch = "x86_64") {
        cases.push(("fpe", "SIGFPE"));
        ways.push("");
    }
    for (fault, name) in cases {
        for way in &ways {
            scratch.crash(&format!("./faults {fault} {way}"));
            let crash = &json(&scratch, "core")["crash"];
            assert_eq!(crash["original_fault"]["signal"]["name"], name, "{fault} {way}: {crash}");
        }
    }
}
