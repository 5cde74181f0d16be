//! The Swift compiler. Debian 12 has none that is recent, so it lives in a Debian 13 root.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::arch::Arch;
use crate::archive::Archive;
use crate::cache;
use crate::shell::{Run, command};

const PACKAGES: &[&str] = &["libc6-dev", "swiftlang"];

/// The root, which tests find with `unspool_testkit::environment("swift")`.
pub fn root() -> Result<PathBuf> {
    cache::folder("swift", &PACKAGES.join(" "), |root| {
        Archive::open("trixie", Arch::HOST)?.unpack_system(PACKAGES, root)?;
        for mount_point in ["dev", "mnt", "proc", "tmp"] {
            fs::create_dir_all(root.join(mount_point))?;
        }
        Ok(())
    })
}

/// Checks `files` with the toolchain's own formatter and linter.
pub fn lint(files: &[&str]) -> Result<()> {
    let mut tool = command("bash");
    tool.arg("crates/testkit/workloads/swift/in-root.sh").arg(root()?);
    tool.args(["swift-format", "lint", "--strict"]).args(files).run()
}
