//! Damaged input costs names, never a panic or a hang.

use std::fs::File;
use std::sync::Arc;

use unspool_binary::{Binary, Elf, ElfAddress, ProcessAddress};
use unspool_symbols::{FileSymbols, JitDump, KernelSymbol, KernelSymbols, demangle};
use unspool_testkit::{Scratch, damaged, damaged_text};

use crate::jit;
use crate::support::open;

#[test]
fn elf_files() {
    let scratch = Scratch::new();
    scratch.build(
        "clang -O2 -g -shared -fPIC -fuse-ld=lld $W/stubs.c -o plain \
         && objcopy --compress-debug-sections plain packed && llvm-objcopy --strip-sections plain bare \
         && clang --target=aarch64-linux-gnu -O2 -g -shared -nostdlib -fPIC -fuse-ld=lld $W/stubs.c -o arm \
         && clang++ -O2 -gline-tables-only -fuse-ld=lld $W/names.cc -o inlined",
    );
    for file in ["plain", "packed", "bare", "arm", "inlined"] {
        let functions = open(scratch.path(file)).functions();
        let starts =
            functions.iter().flat_map(|it| [it.range.start, ElfAddress(it.range.end.0 - 1)]);
        let addresses: Vec<_> = starts.chain([ElfAddress(0), ElfAddress(u64::MAX)]).collect();
        let mut opened = 0;
        damaged(&std::fs::read(scratch.path(file)).unwrap(), 300, |bytes| {
            let Ok(elf) = Elf::from_bytes(bytes) else { return };
            opened += 1;
            let binary = Binary { elf: elf.into(), path: scratch.path("damaged"), root: None };
            let mut symbols = FileSymbols::new(binary, Arc::default());
            for frames in symbols.lookup_all(&addresses) {
                assert!(frames.last().is_none_or(|outermost| !outermost.inlined));
            }
            assert!(symbols.functions().iter().all(|it| it.range.start != it.range.end));
            symbols.find("caller");
        });
        assert!(opened > 100, "{file}: nearly all were refused");
    }
}

#[test]
fn jit_files() {
    let scratch = Scratch::new();
    damaged(&jit::jitdump(0), 500, |bytes| {
        scratch.write("dump", bytes);
        let mut dump = JitDump::new(File::open(scratch.path("dump")).unwrap());
        dump.refresh();
        for address in [0, 0x1020, 0x2000, u64::MAX].map(ProcessAddress) {
            assert_eq!(dump.lookup(address, 25).is_some(), dump.load_time(address, 25).is_some());
        }
    });
    let lines = "1000 20 first\n0x1010 ffff second\nfffffffffffffff0 f last\n".repeat(8);
    damaged(lines.as_bytes(), 300, |bytes| {
        let mut map = jit::perf_map(&scratch);
        scratch.write("tmp/perf-7.map", [&bytes[..], b"\n1000 1 sound\n"].concat());
        map.refresh(&unspool_symbols::Allowance::default(), || 0);
        assert_eq!(
            &*map.lookup(ProcessAddress(0x1000), 0, None).unwrap().function.unwrap(),
            "sound"
        );
    });
}

#[test]
fn the_kernels_list() {
    let scratch = Scratch::new();
    let lines =
        ["81000000 T _stext", "81000040 t read", "82000000 T _etext", "c0001000 t probe\t[a]"];
    let list = lines.map(|line| format!("ffffffff{line}\n")).concat().repeat(4);
    damaged(list.as_bytes(), 300, |bytes| {
        scratch.write("kallsyms", &bytes);
        let mut symbols = KernelSymbols::from_file(scratch.path("kallsyms"));
        for address in [0xffff_ffff_8100_0050, 0, 0xffff_ffff_c000_1008, u64::MAX] {
            let name = symbols.lookup(address).map_or("", |symbol| symbol.name);
            assert!(String::from_utf8_lossy(&bytes).contains(name));
        }
    });
    damaged_text("bpf_prog_0123456789abcdef_on_timer [bpf]", 300, |text| {
        assert!(KernelSymbol::parse(text).is_none_or(|symbol| text.starts_with(symbol.name)));
    });
}

#[test]
fn mangled_names() {
    for name in [
        "_ZNKSt8__detail9_ExecutorIPKcSaINSt7__cxx119sub_matchIS2_EEENS3_12regex_traitsIcEELb1EE6_M_dfsEl.cold",
        "_ZN4core3ptr13drop_in_place17h0123456789abcdefE.llvm.123",
        "_RNvMsr_NtCs3ssYzQotkvD_3std4pathNtB5_7PathBuf3newCs15kBYyAo9fc_7mycrate",
        "$s4main5OuterV5InnerV3run5countSaySSGSi_tYaKF",
    ] {
        assert_ne!(demangle(name), name);
        damaged_text(name, 300, |text| assert!(demangle(text).len() < 1 << 20));
    }
}

#[test]
fn a_name_that_doubles_at_each_step_stays_mangled() {
    let steps = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().map(|n| format!("S_IS{n}_S{n}_E"));
    let symbol = format!("_Z1f1AIiE{}", steps.collect::<String>());
    assert_eq!(demangle(&symbol[..19]), "f(A<int>, A<A<int>, A<int> >)");
    assert_eq!(demangle(&symbol), symbol);
}

#[test]
fn deeply_nested_symbols() {
    for (prefix, piece) in
        [("_Z1f", "P"), ("_Z1f", "1AI"), ("_RNvC1a", "I"), ("$s", "Say"), ("$sSi", "Sg")]
    {
        for count in [100, 1000, 4000, 100_000] {
            assert!(!demangle(&format!("{prefix}{}", piece.repeat(count))).is_empty());
        }
    }
}
