//! Files that are damaged, or cut short while in use.

use std::sync::Arc;

use unspool_binary::{Binary, Elf};
use unspool_testkit::{Scratch, damaged};
use unspool_unwind::{ChunkIndex, Module};

#[test]
fn damage_gives_sorted_rows_and_no_panic() {
    let scratch = Scratch::new();
    let small =
        "-O2 -s -Wl,-z,noseparate-code,-z,max-page-size=4096,-z,norelro $W/steps.c -o steps";
    for compiler in
        ["x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc", "clang --target=aarch64-linux-gnu"]
    {
        scratch.build(&format!("{compiler} {small}"));
        let sound = Elf::open(scratch.path("steps")).unwrap();
        let (text, frames) = (sound.section(".text").unwrap(), sound.section(".eh_frame").unwrap());
        let start = text.address.0 as usize;
        // Its headers, and then its code and unwind information.
        for part in [0..start, start..frames.address.0 as usize + frames.data.len()] {
            let mut opened = 0;
            damaged(&sound.bytes()[part.clone()], 40, |damage| {
                let mut bytes = sound.bytes().to_vec();
                bytes[part.start..][..damage.len()].copy_from_slice(&damage);
                let Ok(elf) = Elf::from_bytes(bytes) else { return };
                opened += 1;
                let binary = Binary { elf: Arc::new(elf), path: "steps".into(), root: None };
                let module = Module::new(binary, None);
                for offset in (0..text.data.len() as u64).step_by(36) {
                    let address = text.address.plus(offset);
                    let rule = module.rule(address, offset % 8 == 0);
                    assert_eq!(module.described_rule(address), Some(rule));
                }
                assert!(
                    module.chunk(ChunkIndex(0)).rows().is_sorted_by(|a, b| a.offset < b.offset)
                );
            });
            assert!(opened > 10, "{compiler}: nearly all were refused");
        }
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
