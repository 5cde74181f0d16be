//! Go's own tables, against the runtime, `go tool addr2line` and Go's DWARF.

use unspool_binary::{Arch, Elf, ElfAddress};
use unspool_profile::Kind;
use unspool_symbols::SourceFrame;
use unspool_testkit::{Scratch, damaged, environment};

use crate::support::{hex, open, range_of};

/// Builds `full`, and a copy without symbols or DWARF called `app`.
fn build(scratch: &Scratch, release: &str, settings: &str, flags: &str) {
    let go = environment(release).join("bin/go");
    scratch.build(&format!(
        "CGO_ENABLED=0 CC=gcc {settings} {} build {flags} -o full $W/callers/main.go \
         && llvm-strip full -o app",
        go.display()
    ));
}

fn place(frame: &SourceFrame) -> String {
    format!("{}:{}", frame.file.as_deref().unwrap_or("?"), frame.line.unwrap_or(0))
}

/// The stack that the program prints is the one that its addresses give.
#[track_caller]
fn agrees_with_the_runtime(scratch: &Scratch, file: &str) {
    let anchor = range_of(scratch, "full", "main.anchor").start;
    let mut symbols = open(scratch.path(file));
    let (mut expected, mut found, mut starts_a_call) = (Vec::new(), Vec::new(), true);
    for line in scratch.run("./app 2>&1").lines() {
        let (distance, frame) = line.split_once(' ').unwrap();
        if starts_a_call {
            found.extend(
                symbols.lookup(ElfAddress(anchor.wrapping_add_signed(distance.parse().unwrap()))),
            );
        }
        starts_a_call = frame.starts_with("false");
        expected.push(frame.to_owned());
    }
    assert!(found.iter().all(|frame| frame.kind == Kind::Go));
    let describe = |it: &SourceFrame| {
        format!("{} {} {}", it.inlined, it.function.as_ref().unwrap(), place(it))
    };
    assert_eq!(found.iter().map(describe).collect::<Vec<_>>(), expected);
    assert_eq!(found.iter().filter(|frame| frame.inlined).count(), 2);
}

/// The middle of every function has the name and line that `go tool addr2line` gives.
#[track_caller]
fn agrees_with_addr2line(scratch: &Scratch) {
    let elf = Elf::open(scratch.path("app")).unwrap();
    let middles = elf.go_table().unwrap().functions().filter_map(|function| {
        let rows: Vec<_> = function.frame_sizes().collect();
        let (range, _) = rows.get(rows.len() / 2)?;
        Some(range.start.plus((range.end.0 - range.start.0) / 2))
    });
    let addresses: Vec<_> = middles.collect();
    assert!(addresses.len() > 900);
    scratch.write("addresses", addresses.iter().map(|at| format!("{at}\n")).collect::<String>());
    let expected = scratch.run("go tool addr2line full <addresses");
    let expected: Vec<_> = expected.lines().collect();
    assert_eq!(expected.len(), addresses.len() * 2);
    for (frames, expected) in
        open(scratch.path("app")).lookup_all(&addresses).iter().zip(expected.chunks(2))
    {
        assert_eq!(frames.last().unwrap().function.as_deref(), Some(expected[0]));
        assert!(
            expected[1].ends_with(":-1") || place(&frames[0]) == expected[1],
            "{frames:?} {expected:?}"
        );
    }
}

/// The frame sizes are those that the linker also wrote into `.debug_frame`.
#[track_caller]
fn agrees_with_debug_frame(scratch: &Scratch) {
    let elf = Elf::open(scratch.path("app")).unwrap();
    let (table, mut rows) = (elf.go_table().unwrap(), 0);
    let return_address = if elf.arch() == Arch::X86_64 { 8 } else { 0 };
    for line in scratch.run("readelf -wF full | grep -E '^[0-9a-f]{16} r?sp\\+'").lines() {
        let address = ElfAddress(hex(&line[..16]));
        let cfa: u32 = line.split('+').nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        let sizes = table.function_at(address).into_iter().flat_map(|it| it.frame_sizes());
        for (_, size) in sizes.filter(|(range, _)| range.contains(&address)) {
            assert_eq!(size + return_address, cfa, "at {address}");
            rows += 1;
        }
    }
    assert!(rows > 3000, "{rows} rows");
}

#[test]
fn each_layout_of_the_table() {
    let scratch = Scratch::new();
    for (release, version) in [("go-1.18", "go1.18"), ("go-1.20", "go1.20"), ("go", "go1.")] {
        build(&scratch, release, "", "");
        agrees_with_the_runtime(&scratch, "app");
        agrees_with_addr2line(&scratch);
        agrees_with_debug_frame(&scratch);
        let elf = Elf::open(scratch.path("app")).unwrap();
        assert!(elf.go_version().unwrap().starts_with(version));
        let table = elf.go_table().unwrap();
        assert_eq!(
            table.module_data().0,
            range_of(&scratch, "full", "runtime.firstmoduledata").start
        );
        let flags = |name| {
            let it = table.functions().find(|function| function.name() == name).unwrap();
            (it.id() != 0, it.is_assembly(), it.is_top_frame(), it.writes_stack_pointer())
        };
        assert_eq!(flags("runtime.goexit"), (true, true, true, false));
        assert_eq!(flags("runtime.systemstack"), (true, true, false, true));
        assert_eq!(flags("main.outer"), (false, false, false, false));
    }
}

#[test]
fn position_independent_and_externally_linked() {
    let scratch = Scratch::new();
    for (release, flags) in [
        ("go", "-buildmode=pie"),
        ("go", "-ldflags=-linkmode=external"),
        ("go", "-buildmode=pie -ldflags='-linkmode=external -extldflags=-fuse-ld=lld'"),
        ("go-1.20", "-buildmode=pie -ldflags=-linkmode=external"),
    ] {
        build(
            &scratch,
            release,
            if flags.contains("external") { "CGO_ENABLED=1" } else { "" },
            flags,
        );
        scratch.build("llvm-objcopy --strip-sections app bare");
        agrees_with_the_runtime(&scratch, "app");
        agrees_with_the_runtime(&scratch, "bare");
        for file in ["full", "app"] {
            let functions = open(scratch.path(file)).functions();
            assert_eq!(functions.iter().filter(|it| it.name == "main.outer").count(), 1);
            assert!(functions.is_sorted_by(|a, b| a.range.end <= b.range.start), "{flags}");
        }
    }
    let start = ElfAddress(range_of(&scratch, "full", "x_cgo_init").start);
    assert_eq!(open(scratch.path("full")).lookup(start).last().unwrap().kind, Kind::Native);
}

#[test]
fn the_other_architecture() {
    let scratch = Scratch::new();
    build(
        &scratch,
        "go",
        if Arch::HOST == Arch::Arm64 { "GOARCH=amd64" } else { "GOARCH=arm64" },
        "",
    );
    agrees_with_addr2line(&scratch);
    agrees_with_debug_frame(&scratch);
}

#[test]
fn other_files_have_no_table() {
    assert!(Elf::open("/bin/true").unwrap().go_table().is_none());
}

#[test]
fn a_damaged_table_gives_rows_only_inside_their_function() {
    let scratch = Scratch::new();
    build(&scratch, "go", "", "");
    let elf = Elf::open(scratch.path("app")).unwrap();
    let table = elf.section(".gopclntab").unwrap().data;
    let start = table.as_ptr().addr() - elf.bytes().as_ptr().addr();
    let index = u64::from_le_bytes(table[64..72].try_into().unwrap()) as usize;
    // The header, the index of functions, and anywhere.
    for part in [start..start + 400, start + index..start + index + 400, start..start + table.len()]
    {
        damaged(&elf.bytes()[part.clone()], 24, |damage| {
            let mut bytes = elf.bytes().to_vec();
            bytes[part.start..][..damage.len()].copy_from_slice(&damage);
            let elf = Elf::from_bytes(bytes).unwrap();
            for function in elf.go_table().iter().flat_map(|table| table.functions()) {
                let all = function.addresses();
                assert!(
                    function
                        .frame_sizes()
                        .all(|(row, _)| all.start <= row.start && row.end <= all.end)
                );
                function.frames_at(all.start.plus(40));
            }
        });
    }
}
