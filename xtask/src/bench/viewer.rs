//! `report` against `go tool pprof`, and the viewer's delays, on 100,000 distinct stacks.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Bench;
use super::measure::compare;
use crate::shell::{Run, checkout};
use crate::{install, viewer};

const STACKS: usize = 100_000;
const FUNCTIONS: u64 = 20_000;

/// Measures both, from one pprof file.
pub fn run(bench: &Bench) -> Result<()> {
    install::debian(&["chromium", "fonts-dejavu-core"])?;
    std::fs::write(bench.folder.join("large.folded"), folded_stacks())?;
    bench.script("$UNSPOOL report large.folded -o large.pb.gz -o large.html").run()?;

    // `go tool -n` builds pprof and prints its path, which keeps the go command out of the figures.
    let go = install::environment("go")?.join("bin/go");
    let pprof = bench.script(&format!("{} tool -n pprof", go.display())).read()?;
    let pprof = format!("{} -top -nodecount=20 -symbolize=none large.pb.gz", pprof.trim());
    compare(bench, 5, &[("go tool pprof", &pprof), ("unspool", "$UNSPOOL report large.pb.gz")])?;

    let mut node = viewer::with_node("node")?;
    node.env("NODE_PATH", viewer::tools()?.join("node_modules"));
    node.arg(checkout().join("crates/profile/viewer/tests/bench.js"));
    node.arg(bench.folder.join("large.html")).run()
}

/// Random walks of 10 to 50 calls, in which each function has six callees and prefers the first.
fn folded_stacks() -> String {
    let mut state = 1_u64;
    let mut random = |limit: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) % limit
    };
    let mut stacks = BTreeSet::new();
    while stacks.len() < STACKS {
        let (mut stack, mut function) = ("main".to_owned(), 0);
        for _ in 0..10 + random(41) {
            let callee = random(6).min(random(6)).min(random(6));
            function = (function * 7919 + callee * 104_729 + 1) % FUNCTIONS;
            stack += &format!(";service::module{}::function{function}", function % 97);
        }
        stacks.insert(stack);
    }
    stacks.iter().map(|stack| format!("{stack} {}\n", 1 + random(20))).collect()
}
