//! The root file systems of guests.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::arch::Arch;
use crate::archive::Archive;
use crate::shell::{Run, command};
use crate::{cache, install, packages};

/// What every guest has. busybox stands in for the commands that no package brings.
const BASE: &[&str] = &["bash", "busybox-static", "coreutils", "dash", "libc6", "tar"];

/// What the packages' own scripts would have written.
const FILES: &[(&str, &str)] = &[
    ("etc/passwd", "root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/nonexistent:/bin/false\n"),
    ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
    ("etc/hosts", "127.0.0.1 localhost\n"),
];

const BUSYBOX_COMMANDS: &str = "awk cmp dmesg find grep gzip ip mount ps sed umount which xargs";

/// Debian 13's.
const PYTHON: &str = "3.13";

/// A Debian system.
pub struct Userland {
    /// Its files.
    pub root: PathBuf,
    /// The same, as a disk. A guest's changes to it are thrown away.
    pub disk: PathBuf,
}

/// The system in which tests run, with `extra` packages. Its C library signs return addresses.
pub fn for_tests(arch: Arch, extra: &[&str]) -> Result<Userland> {
    get("trixie", arch, &[packages::GUEST, extra].concat())
}

/// A small system from Debian's `suite`, with `packages`.
pub fn get(suite: &str, arch: Arch, packages: &[&str]) -> Result<Userland> {
    let mut packages = [BASE, packages].concat();
    packages.sort_unstable();
    packages.dedup();
    let recipe = format!("{packages:?} {FILES:?} {BUSYBOX_COMMANDS} {PYTHON}");
    let folder = cache::version(&format!("userland-{suite}-{arch}"), &recipe, |folder| {
        install::debian(&["e2fsprogs"])?;
        let root = folder.join("root");
        Archive::open(suite, arch)?.unpack_system(&packages, &root)?;
        configure(&root)?;
        let mut mkfs = command("/sbin/mke2fs");
        mkfs.args(["-q", "-t", "ext4", "-b", "4096", "-O", "^has_journal,^metadata_csum", "-d"]);
        mkfs.arg(root).arg(folder.join("disk")).arg("8G").read().map(drop)
    })?;
    Ok(Userland { root: folder.join("root"), disk: folder.join("disk") })
}

fn configure(root: &Path) -> Result<()> {
    for folder in ["dev", "etc", "job", "proc", "root", "run", "sys", "tmp", "var/tmp"] {
        fs::create_dir_all(root.join(folder))?;
    }
    for folder in ["tmp", "var/tmp"] {
        fs::set_permissions(root.join(folder), fs::Permissions::from_mode(0o1777))?;
    }
    for (name, text) in FILES {
        fs::write(root.join(name), text)?;
    }
    for name in BUSYBOX_COMMANDS.split(' ') {
        let path = root.join("usr/bin").join(name);
        if path.symlink_metadata().is_err() {
            symlink("busybox", path)?;
        }
    }
    // Under emulation, Python would take a minute to compile what a script imports.
    let library = root.join(format!("usr/lib/python{PYTHON}"));
    if library.exists() {
        let python = install::conda(&format!("python-{PYTHON}"), &[&format!("python={PYTHON}")])?;
        command(python.join("bin/python3"))
            .args(["-m", "compileall", "-q", "-s"])
            .arg(root)
            .args(["-p", "/"])
            .arg(library)
            .run()?;
    }
    Ok(())
}
