//! What recording the TypeScript compiler adds to its CPU time, beside V8's own profiler.

use anyhow::Result;

use super::Bench;
use super::measure::compare;
use crate::shell::Run;
use crate::{cache, install, viewer};

/// The last compiler that is written in JavaScript, and something for it to check.
const PACKAGES: [&str; 2] = ["typescript@5.9.3", "@types/node@24.10.1"];
const ROUNDS: usize = 5;

/// Has the compiler check the declarations of its own interface, and of Node's.
pub fn run(bench: &Bench) -> Result<()> {
    let installed = cache::folder("typescript", &PACKAGES.join(" "), |folder| {
        let mut npm = viewer::with_node("npm")?;
        npm.args(["install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund"]);
        npm.arg("--prefix").arg(folder).args(PACKAGES).run()
    })?;
    let library = installed.join("node_modules/typescript/lib");
    let node = install::environment("node")?.join("bin/node");
    let compile = |flags: &str| {
        let (node, library) = (node.display(), library.display());
        let options = format!("--noEmit --module nodenext --typeRoots {library}/../../@types");
        format!("{node} {flags} {library}/tsc.js {options} {library}/typescript.d.ts")
    };
    let recorded = format!("rm -rf .cache; $UNSPOOL record -F 499 -o out.pb.gz -- {}", compile(""));
    let own = compile("--cpu-prof --cpu-prof-interval 2004 --cpu-prof-name out.json");
    compare(
        bench,
        ROUNDS,
        &[("alone", &compile("")), ("--cpu-prof", &own), ("unspool", &recorded)],
    )?;
    bench.script("grep -E 'of stacks are complete|% [a-z-]+: ' log").run()
}
