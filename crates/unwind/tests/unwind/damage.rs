//! Files that are damaged, or cut short while in use.

use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use unspool_binary::{Binary, Elf, ElfAddress};
use unspool_testkit::Scratch;
use unspool_unwind::{ChunkIndex, Module};

static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let scratch = Scratch::new();
    scratch.build(
        "gcc -O2 -s -Wl,-z,noseparate-code,-z,max-page-size=4096,-z,norelro $W/steps.c -o steps",
    );
    std::fs::read(scratch.path("steps")).unwrap()
});

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damage_gives_sorted_rows_and_no_panic(
        edits in prop::collection::vec((any::<Index>(), any::<u8>()), 1..150),
        probes in prop::collection::vec((0x800..0x1400u64, any::<bool>()), 12),
    ) {
        let mut bytes = PROGRAM.clone();
        for (place, byte) in edits {
            *place.get_mut(&mut bytes) = byte;
        }
        let Ok(elf) = Elf::from_bytes(bytes) else { return Ok(()) };
        let module = Module::new(Binary { elf: Arc::new(elf), path: "steps".into(), root: None }, None);
        for (address, in_call) in probes {
            let rule = module.rule(ElfAddress(address), in_call);
            prop_assert_eq!(module.described_rule(ElfAddress(address)), Some(rule));
        }
        let chunk = module.chunk(ChunkIndex(0));
        prop_assert!(chunk.rows().is_sorted_by(|a, b| a.offset < b.offset));
    }
}

#[test]
fn a_file_that_is_truncated_in_use_gives_no_rules_and_no_signal() {
    let scratch = Scratch::new();
    scratch.run("cp /usr/lib/$(uname -m)-linux-gnu/libc.so.6 whole.so && cp whole.so cut.so");
    let (whole, cut) =
        (crate::module(scratch.path("whole.so")), crate::module(scratch.path("cut.so")));
    assert_eq!(cut.chunk(ChunkIndex(3)).rows(), whole.chunk(ChunkIndex(3)).rows());
    scratch.run("truncate -s 5000 cut.so");
    assert!(whole.chunk(ChunkIndex(9)).rows().len() > 100);
    assert_eq!(cut.chunk(ChunkIndex(9)).rows().len(), 1);
    assert!(cut.elf().has_changed());
}
