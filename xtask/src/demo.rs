//! `cargo xtask demo`: from a fresh checkout to a flame graph.

use anyhow::Result;

use crate::cargo::{build_release, target_dir};
use crate::shell::{Run, announce, command};

/// Builds unspool, and records a bundled program.
pub fn run() -> Result<()> {
    let unspool = build_release()?;
    let folder = target_dir().join("demo");
    std::fs::create_dir_all(&folder)?;
    let (program, graph) = (folder.join("demo"), folder.join("demo.html"));

    announce("profiling xtask/demo.cc, optimized and without frame pointers");
    let flags = ["-O2", "-g", "-fomit-frame-pointer", "-Wall", "-Wextra", "-Werror", "-pthread"];
    command("g++").args(flags).args(["xtask/demo.cc", "-o"]).arg(&program).run()?;
    command(unspool).args(["record", "-o"]).arg(&graph).arg("--").arg(&program).run()?;
    println!("Open the flame graph in a browser: {}", graph.display());
    Ok(())
}
