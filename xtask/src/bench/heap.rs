//! Reading the heap in a core of 10 million blocks, for each allocator.

use anyhow::Result;

use super::Bench;
use super::measure::compare;
use crate::install;
use crate::shell::{Run, announce};

/// A name, a compiler, a library to preload, and a number of blocks. The small heap shows how the
/// cost grows.
const HEAPS: [(&str, &str, &str, u32); 6] = [
    ("glibc", "gcc", "", 1_000_000),
    ("glibc", "gcc", "", 10_000_000),
    ("jemalloc", "gcc", "libjemalloc.so.2", 10_000_000),
    ("tcmalloc", "gcc", "libtcmalloc_minimal.so.4", 10_000_000),
    ("mimalloc", "gcc", "libmimalloc.so.2", 10_000_000),
    ("musl", "musl-gcc", "", 10_000_000),
];

/// Compares unspool with reading each core once. The core is in the page cache.
pub fn run(bench: &Bench) -> Result<()> {
    let packages = ["gcc", "libjemalloc2", "libmimalloc2.0", "libtcmalloc-minimal4", "musl-tools"];
    install::debian(&packages)?;
    for (name, compiler, library, blocks) in HEAPS {
        announce(&format!("{blocks} blocks in {name}"));
        let dump = format!(
            "{compiler} -O2 -pthread $W/heap/census.c -o census; ln -sf /dev/null live; \
             ln -sf /dev/null freed; ulimit -c unlimited; \
             coproc {{ LD_PRELOAD={library} exec ./census {blocks}; }}; read -r -u $COPROC; \
             kill -ABRT $COPROC_PID; wait; mv core* heap; cat heap >/dev/null"
        );
        bench.script(&dump).run()?;
        let scripts = [
            ("cat", "cat heap"),
            ("unspool", "$UNSPOOL heap heap"),
            ("unspool --list", "$UNSPOOL heap --list heap"),
            ("unspool --leaks", "$UNSPOOL heap --leaks heap"),
            ("unspool --retained", "$UNSPOOL heap --retained heap"),
        ];
        compare(bench, 3, &scripts)?;
        bench.script("rm heap").run()?;
    }
    Ok(())
}
