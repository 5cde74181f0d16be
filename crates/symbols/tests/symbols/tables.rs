//! Symbol tables and PLT entries.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use unspool_binary::{Binary, Elf, ElfAddress};
use unspool_profile::Profile;
use unspool_symbols::{FileSymbols, Symbolizer};
use unspool_testkit::Scratch;

use crate::support::{SPLIT, hex, name, open, range_of, warnings};

const TARGETS: [&str; 2] = ["x86_64-linux-gnu", "aarch64-linux-gnu"];

#[test]
fn no_address_gets_its_neighbours_name() {
    let scratch = Scratch::new();
    for target in TARGETS {
        scratch.build(&format!(
            "clang --target={target} -fuse-ld=lld -shared -nostdlib $W/labels.s -o full \
             && llvm-objcopy --strip-all full stripped"
        ));
        let start = range_of(&scratch, "full", "sized").start;
        let names = |file| {
            let mut symbols = open(scratch.path(file));
            let name = |n: u64| name(&mut symbols, start + n * 16 + 4).unwrap_or("?".into());
            (0..10).map(name).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names("full"), "sized sized nested sized ? unsized unsized private last ?");
        assert_eq!(names("stripped"), "sized sized sized sized ? ? ? ? ? ?");
    }
}

#[test]
fn dynamic_symbols_need_no_section_headers() {
    let scratch = Scratch::new();
    for style in ["gnu", "sysv"] {
        scratch.build(&format!(
            "gcc -O1 -shared -fPIC -Wl,--hash-style={style} $W/stubs.c -o full \
             && llvm-objcopy --strip-sections full bare"
        ));
        let (mut symbols, caller) =
            (open(scratch.path("bare")), range_of(&scratch, "full", "caller"));
        assert!(symbols.binary().elf.section_headers().is_empty());
        assert_eq!(name(&mut symbols, caller.end - 1).unwrap(), "caller");
        assert_eq!(
            symbols.find("caller"),
            Some((ElfAddress(caller.start), caller.end - caller.start))
        );
        assert_eq!(symbols.find("call"), None);
        assert_eq!(symbols.find("imported"), None);
        let stub = scratch.run("objdump -d full | awk '/<imported@plt>:/ { print $1 }'");
        assert_eq!(name(&mut symbols, hex(&stub)).unwrap(), "imported@plt");
    }
}

#[test]
fn the_loaders_index_finds_each_symbol_that_nm_lists() {
    let (scratch, path) = (Scratch::new(), "/usr/bin/perl");
    let elf = Elf::open(path).unwrap();
    let listed = scratch.run(&format!("nm -D --defined-only --without-symbol-versions {path}"));
    assert!(elf.has_section(".gnu.hash") && listed.lines().count() > 1000);
    for line in listed.lines() {
        let (address, name) = (hex(&line[..16]), &line[19..]);
        let found = |name: &str| elf.dynamic_symbols().find(name).map(|it| it.address().0);
        assert_eq!((found(name), found(&format!("{name}?"))), (Some(address), None), "{name}");
    }
}

#[test]
fn mini_debug_info_names_local_functions() {
    let scratch = Scratch::new();
    scratch.build(SPLIT);
    scratch.build(
        "objcopy -S --keep-symbol=plain app.debug mini && xz mini \
         && objcopy --add-section .gnu_debugdata=mini.xz app packed",
    );
    let [plain, caller] =
        ["plain", "caller"].map(|symbol| range_of(&scratch, "full", symbol).start);
    assert_eq!(name(&mut open(scratch.path("app")), plain), None);
    let mut symbols = open(scratch.path("packed"));
    assert_eq!(name(&mut symbols, plain).unwrap(), "plain");
    assert_eq!(name(&mut symbols, caller).unwrap(), "caller");
    assert_eq!(symbols.find("plain").unwrap().0, ElfAddress(plain));
}

#[test]
fn each_call_through_the_plt_is_named_for_its_callee() {
    let scratch = Scratch::new();
    let [x86, arm] = TARGETS;
    for (target, flags) in [
        (x86, "-fuse-ld=bfd"),
        (x86, "-fuse-ld=bfd -fcf-protection -Wl,-z,ibtplt"),
        (x86, "-fuse-ld=gold"),
        (x86, "-fuse-ld=lld"),
        (x86, "-fuse-ld=lld -fcf-protection"),
        (arm, "-fuse-ld=bfd"),
        (arm, "-fuse-ld=lld"),
        (arm, "-fuse-ld=lld -mbranch-protection=standard -Wl,-z,pac-plt"),
    ] {
        scratch.build(&format!(
            "clang --target={target} {flags} -O1 -shared -fPIC -nostdlib $W/stubs.c -o lib"
        ));
        let calls = scratch.run(
            "llvm-objdump --disassemble-symbols=caller --no-show-raw-insn lib \
             | awk '$2 == \"callq\" || $2 == \"bl\" { print $3 }'",
        );
        let mut symbols = open(scratch.path("lib"));
        let listed = symbols.functions();
        for offset in [0, 5] {
            let names = calls.lines().filter_map(|call| name(&mut symbols, hex(call) + offset));
            let expected = ["imported@plt", "also_by_address@plt", "chosen@plt"];
            assert_eq!(names.collect::<Vec<_>>(), expected, "{target} {flags}");
        }
        let is_listed = |call| listed.iter().any(|it| it.range.start.0 == hex(call));
        assert!(calls.lines().all(is_listed), "{target} {flags}: {calls} {listed:?}");
        assert!(listed.is_sorted_by(|a, b| a.range.end <= b.range.start), "{listed:?}");
    }
}

#[test]
fn the_c_library_goes_by_its_public_names() {
    let scratch = Scratch::new();
    let libc = scratch.run("realpath $(gcc -print-file-name=libc.so.6)");
    let mut symbols = open(libc.trim());
    for function in
        ["malloc", "free", "__libc_start_main", "read", "pthread_create", "fopen", "raise"]
    {
        let (address, _) = symbols.find(function).unwrap();
        let frames = symbols.lookup(address);
        assert_eq!(frames.last().unwrap().function.as_deref(), Some(function));
        assert!(frames[0].line.is_some(), "libc6-dbg gives lines");
    }
    assert!(symbols.find("main_arena").is_some(), "libc6-dbg gives private variables");
}

#[test]
fn the_vdso_has_names() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
    let mut image = vec![0; (hex(end) - hex(start)) as usize];
    File::open("/proc/self/mem").unwrap().read_exact_at(&mut image, hex(start)).unwrap();
    let binary =
        Binary { elf: Elf::from_bytes(image).unwrap().into(), path: "[vdso]".into(), root: None };
    let mut symbols = FileSymbols::new(binary, Arc::default());
    let wanted = if cfg!(target_arch = "x86_64") {
        "__vdso_clock_gettime"
    } else {
        "__kernel_clock_gettime"
    };
    let (address, _) = symbols.find(wanted).unwrap();
    assert_eq!(name(&mut symbols, address.0).unwrap(), wanted);
}

#[test]
fn a_truncated_file_gives_no_names_and_one_warning() {
    let scratch = Scratch::new();
    scratch.build(SPLIT);
    let address = range_of(&scratch, "full", "caller").start;
    let mut symbols = open(scratch.path("full"));
    assert!(name(&mut symbols, address).is_some());
    scratch.run("truncate -s 100 full");
    let said = warnings(|| (0..3).for_each(|_| assert_eq!(name(&mut symbols, address), None)));
    assert!(matches!(&said[..], [one] if one.contains("full changed")), "{said:?}");
}

#[test]
fn a_deleted_or_replaced_file_keeps_its_names() {
    let scratch = Scratch::new();
    scratch.build(SPLIT);
    let address = range_of(&scratch, "full", "plain").start;
    let mut symbols = open(scratch.path("full"));
    scratch.run("mv app full");
    assert_eq!(name(&mut symbols, address).unwrap(), "plain");
}

#[test]
fn a_profile_gets_callers_first_and_offsets_for_the_nameless() {
    let scratch = Scratch::new();
    scratch.build("g++ -O2 -g $W/names.cc -o app");
    let binary = Binary::open(scratch.path("app"), None).unwrap();
    let outer = "shop::checkout(shop::Basket<double>&)";
    let last = ElfAddress(range_of(&scratch, "app", outer).end - 1);
    let mut profile = Profile::sampled(Duration::from_millis(1));
    let stacks =
        Symbolizer::new(Arc::default()).add_native(&mut profile, &binary, &[last, ElfAddress(16)]);
    let names: Vec<_> = stacks.concat().into_iter().map(|id| profile.name(id)).collect();
    assert_eq!(names, [outer, "shop::announce(double)", "app+0x10"]);
    assert!(!profile.frame(stacks[0][0]).inlined && profile.frame(stacks[0][1]).inlined);
}
