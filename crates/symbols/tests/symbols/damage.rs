//! Damaged input costs names, never a panic or a hang.

use std::fs::File;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use unspool_binary::{Binary, Elf, ElfAddress, ProcessAddress};
use unspool_symbols::{FileSymbols, JitDump, demangle};
use unspool_testkit::Scratch;

use crate::jit;
use crate::support::open;

/// Calls `check` with `cases` copies of `sound`, each with a few stretches overwritten.
pub fn damaged(sound: &[u8], cases: u32, check: impl Fn(Vec<u8>)) {
    let value = prop_oneof![Just(0), Just(u64::MAX), Just(1 << 63), 0..256u64, any::<u64>()];
    let edits = vec((any::<Index>(), value, 1..=8usize), 1..24);
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let result =
        TestRunner::new(config).run(&(edits, any::<Index>(), 0..8), |(edits, end, cut)| {
            let mut bytes = sound.to_vec();
            for (at, value, width) in edits {
                let place = bytes[at.index(sound.len())..].iter_mut().take(width);
                place.zip(value.to_le_bytes()).for_each(|(byte, new)| *byte = new);
            }
            if cut == 0 {
                bytes.truncate(end.index(sound.len()));
            }
            check(bytes);
            Ok(())
        });
    result.unwrap();
}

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
        damaged(&std::fs::read(scratch.path(file)).unwrap(), 300, |bytes| {
            let Ok(elf) = Elf::from_bytes(bytes) else { return };
            let binary = Binary { elf: elf.into(), path: scratch.path("damaged"), root: None };
            let mut symbols = FileSymbols::new(binary, Arc::default());
            for frames in symbols.lookup_all(&addresses) {
                assert!(frames.last().is_none_or(|outermost| !outermost.inlined));
            }
            assert!(symbols.functions().iter().all(|it| it.range.start != it.range.end));
            symbols.find("caller");
        });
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
        map.refresh();
        assert_eq!(map.lookup(ProcessAddress(0x1000)).unwrap().function.as_deref(), Some("sound"));
    });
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
