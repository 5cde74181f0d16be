//! `cargo xtask dist`: a tarball for each architecture.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::arch::Arch;
use crate::cache;
use crate::cargo::target_dir;
use crate::cross::{self, Built, Goal};
use crate::shell::{Run, checkout, command, replace};

/// What goes with the executables, as git's patterns.
const DOCUMENTS: &[&str] =
    &["README.md", "LICENSE-*", "crates/count/tool/LICENSE", "deploy", "docs"];

/// Makes both tarballs, and prints their paths.
pub fn run() -> Result<()> {
    for arch in Arch::ALL {
        println!("{}", tarball(arch, &cross::build(arch, Goal::Release)?)?.display());
    }
    Ok(())
}

/// Makes the tarball for `arch`. It holds one folder, with the `executables` at its top.
pub fn tarball(arch: Arch, executables: &[Built]) -> Result<PathBuf> {
    let name = format!("unspool-{}-{}-linux", env!("CARGO_PKG_VERSION"), arch.machine());
    let _lock = cache::lock(&format!("dist-{arch}"))?;
    let dist = target_dir().join("dist");
    let folder = dist.join(&name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    for built in executables {
        fs::copy(&built.file, folder.join(&built.name))?;
    }
    let documents = command("git").arg("ls-files").args(DOCUMENTS).read()?;
    command("cp").arg("--parents").args(documents.lines()).arg(&folder).run()?;
    fs::copy(checkout().join("xtask/NOTICE"), folder.join("NOTICE"))?;

    let date = command("git").args(["log", "-1", "--format=--mtime=@%ct"]).read()?;
    let tarball = dist.join(format!("{name}.tar.gz"));
    let mut tar = command("tar");
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", date.trim(), "-czf"]);
    replace(&tarball, |partial| tar.arg(partial).arg(name).current_dir(dist).run())?;
    fs::remove_dir_all(folder)?;
    Ok(tarball)
}
