//! What recording the TypeScript compiler adds to its CPU time, beside V8's own profiler.

use anyhow::Result;

use super::Bench;
use super::measure::compare;
use crate::shell::Run;
use crate::{cache, install, viewer};

/// The last release that is written in JavaScript.
const PACKAGE: &str = "typescript@5.9.3";
const ROUNDS: usize = 5;

/// Has the compiler check the declarations of its own interface.
pub fn run(bench: &Bench) -> Result<()> {
    let installed = cache::folder("typescript", PACKAGE, |folder| {
        let mut npm = viewer::with_node("npm")?;
        npm.args(["install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund"]);
        npm.arg("--prefix").arg(folder).arg(PACKAGE).run()
    })?;
    let library = installed.join("node_modules/typescript/lib");
    let node = install::environment("node")?.join("bin/node");
    let compile = |flags: &str| {
        let (node, library) = (node.display(), library.display());
        format!(
            "{node} {flags} {library}/tsc.js --noEmit --target es2022 {library}/typescript.d.ts"
        )
    };
    let recorded = format!("rm -rf .cache; $UNSPOOL record -F 499 -o out.pb.gz -- {}", compile(""));
    let own = compile("--cpu-prof --cpu-prof-interval 2004 --cpu-prof-name out.json");
    compare(
        bench,
        ROUNDS,
        &[("alone", &compile("")), ("--cpu-prof", &own), ("unspool", &recorded)],
    )?;
    bench.script("grep -A9 'of stacks are complete' log | grep '% ' | grep -v function").run()
}
