//! Lines and inlined calls at every byte of a program, against llvm-symbolizer and c++filt.

use unspool_binary::ElfAddress;
use unspool_symbols::{SourceFrame, demangle};
use unspool_testkit::Scratch;

use crate::support::{hex, name, open, range_of, warnings};

/// Checks the names in `file` against what LLVM reads from `oracle`, a form of the same build.
#[track_caller]
fn agree(scratch: &Scratch, file: &str, oracle: &str) {
    let listing = scratch.run(&format!("nm -S {oracle} | grep -i ' [tw] .*\\(shop\\|main\\)'"));
    let ranges =
        listing.lines().map(|line| hex(&line[..16])..hex(&line[..16]) + hex(&line[17..33]));
    let addresses: Vec<_> = ranges.flatten().map(ElfAddress).collect();
    scratch.write("addresses", addresses.iter().map(|at| format!("{at}\n")).collect::<String>());
    let expected = scratch.run(&format!("llvm-symbolizer --no-demangle --obj={oracle} <addresses"));
    let found = open(scratch.path(file)).lookup_all(&addresses);
    let expected: Vec<_> = expected.trim_end().split("\n\n").collect();
    assert_eq!(expected.len(), found.len());
    for ((expected, found), address) in expected.iter().zip(&found).zip(addresses) {
        let lines: Vec<_> = expected.lines().collect();
        let expected = lines.chunks(2).map(|frame| {
            let (file, line) = frame[1].rsplit_once(':').unwrap().0.rsplit_once(':').unwrap();
            let symbol = frame[0].split('.').next().unwrap();
            describe(&demangle(symbol), file, line.parse().unwrap())
        });
        let found = found.iter().map(|SourceFrame { function, file, line, .. }| {
            describe(function.as_deref().unwrap(), file.as_deref().unwrap_or(""), line.unwrap_or(0))
        });
        assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>(), "{file} at {address}");
    }
    assert!(found.iter().any(|frames| frames.len() > 2), "calls are inlined");
}

fn describe(function: &str, file: &str, line: u32) -> String {
    let file = if line == 0 { "" } else { file.rsplit('/').next().unwrap() };
    format!("{function} {file}:{line}")
}

#[test]
fn plain_and_compressed() {
    let scratch = Scratch::new();
    for compiler in ["g++ -gdwarf-5", "g++ -gdwarf-4 -flto", "clang++ -g -fuse-ld=lld"] {
        scratch.build(&format!("{compiler} -O2 $W/names.cc -o app"));
        agree(&scratch, "app", "app");
    }
    for format in ["zlib", "zlib-gnu", "zstd"] {
        scratch.build(&format!("objcopy --compress-debug-sections={format} app {format}"));
        agree(&scratch, format, "app");
    }
}

#[test]
fn split_into_objects_or_a_package() {
    let scratch = Scratch::new();
    for compiler in ["g++ -gdwarf-4", "clang++ -gdwarf-5"] {
        scratch.build(&format!(
            "rm -rf *; {compiler} -O2 -gsplit-dwarf -c $W/names.cc && g++ names.o -o app \
             && {compiler} -O2 $W/names.cc -o whole"
        ));
        agree(&scratch, "app", "whole");
        scratch.build(
            "llvm-dwp names.dwo -o app.dwp && mkdir moved && mv names.dwo moved && cp app moved",
        );
        agree(&scratch, "app", "whole");
        agree(&scratch, "moved/app", "whole");

        scratch.build("rm app.dwp && gcc -g -gsplit-dwarf -c $W/stubs.c -o names.o");
        let (mut symbols, main) = (open(scratch.path("app")), range_of(&scratch, "app", "main"));
        let said =
            warnings(|| main.for_each(|at| assert_eq!(name(&mut symbols, at).unwrap(), "main")));
        assert!(matches!(&said[..], [one] if one.contains("names.dwo")), "{said:?}");
    }
}

#[test]
fn shared_by_dwz() {
    let scratch = Scratch::new();
    scratch.build(
        "g++ -O2 -g $W/names.cc -o whole && cp whole a && cp whole b && dwz -m common -r a b",
    );
    agree(&scratch, "a", "whole");
    scratch.run("rm common");
    let (mut symbols, main) = (open(scratch.path("a")), range_of(&scratch, "a", "main"));
    let said = warnings(|| main.for_each(|at| assert_eq!(name(&mut symbols, at).unwrap(), "main")));
    assert!(matches!(&said[..], [one] if one.contains("dwz")), "{said:?}");
}

#[test]
fn a_function_that_the_linker_dropped_names_nothing() {
    let scratch = Scratch::new();
    scratch.write("dropped.cc", "void dropped() { asm(\".fill 20000, 4, 0\"); }\nint main() {}\n");
    scratch.build("g++ -O1 -g -ffunction-sections -Wl,--gc-sections dropped.cc -o app");
    let mut symbols = open(scratch.path("app"));
    for function in ["_start", "main"] {
        let frames = symbols.lookup(ElfAddress(range_of(&scratch, "app", function).start));
        assert!(
            matches!(&frames[..], [it] if it.function.as_deref() == Some(function) && it.line != Some(1)),
            "{frames:?}"
        );
    }
}

#[test]
fn names_read_as_cxxfilt_prints_them() {
    let scratch = Scratch::new();
    scratch.run(
        "nm -Dj --defined-only --without-symbol-versions $(gcc -print-file-name=libstdc++.so) \
         | grep '^_Z[^TG]' >symbols",
    );
    let (symbols, expected) =
        (scratch.read("symbols"), scratch.run("c++filt --no-verbose <symbols"));
    let pairs = symbols.lines().map(demangle).zip(expected.lines());
    let wrong: Vec<_> = pairs.filter(|(found, expected)| found != expected).collect();
    assert!(symbols.lines().count() > 1000);
    assert!(wrong.is_empty(), "{} differ: {:#?}", wrong.len(), &wrong[..wrong.len().min(10)]);
}
