//! Building other projects' Go programs for the lab.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, command};
use crate::{cache, install};

/// The `go` command, with the build cache that the tests use too.
pub fn go() -> Result<Command> {
    let mut go = command(install::environment("go")?.join("bin/go"));
    go.env("GOCACHE", cache::dev_cache().join("go-build"));
    go.env("CGO_ENABLED", "0").env("GOTOOLCHAIN", "local");
    Ok(go)
}

/// Builds the program whose source is `main`, and returns its executable, which is called `name`.
/// Each of `modules` is a path and a version, such as `example.com/module v1.2.3`.
///
/// The program is not optimized, which makes the build much shorter. So never measure its speed.
pub fn build(name: &str, main: &str, modules: &[String]) -> Result<PathBuf> {
    let manifest = format!("module lab\n\ngo 1.26\n\nrequire (\n{}\n)\n", modules.join("\n"));
    let folder = cache::version(name, &format!("{manifest}{main}"), |folder| {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("go.mod"), &manifest)?;
        fs::write(folder.join("main.go"), main)?;
        let flags = ["-mod=mod", "-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w"];
        go()?.current_dir(folder).arg("build").args(flags).args(["-o", name]).run()
    })?;
    Ok(folder.join(name))
}
