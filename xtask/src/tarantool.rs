//! Tarantool, as Debian ships it and built from source. Its service is never installed.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::arch::Arch;
use crate::archive::Archive;
use crate::shell::{Run, checkout, command};
use crate::{cache, cross, install};

/// The only suite that has it.
const SUITE: &str = "bookworm";

#[rustfmt::skip]
const HEADERS: &[&str] = &[
    "libc6-dev", "libcurl4-openssl-dev", "libicu-dev", "libncurses-dev", "libreadline-dev",
    "libssl-dev", "libstdc++-12-dev", "libyaml-dev", "libzstd-dev", "zlib1g-dev",
];

/// Runs it with its own libraries.
const LAUNCHER: &str = r#"#!/bin/sh
root=$(dirname "$0")/root/usr
LD_LIBRARY_PATH=$root/lib/x86_64-linux-gnu exec "$root/bin/tarantool" "$@"
"#;

/// Unpacks Debian's build for the tests. There is one for x86-64 only.
pub fn unpack() -> Result<()> {
    if Arch::HOST != Arch::Amd64 {
        return Ok(());
    }
    let unpack = |folder: &Path| {
        let root = folder.join("root");
        Archive::open(SUITE, Arch::Amd64)?.unpack_system(&["tarantool"], &root)?;
        // The C library has to be the one that goes with this machine's loader.
        for name in ["c.so.6", "dl.so.2", "m.so.6", "pthread.so.0", "resolv.so.2", "rt.so.1"] {
            fs::remove_file(root.join(format!("usr/lib/x86_64-linux-gnu/lib{name}")))?;
        }
        fs::write(folder.join("tarantool"), LAUNCHER)?;
        Ok(fs::set_permissions(folder.join("tarantool"), fs::Permissions::from_mode(0o755))?)
    };
    cache::folder("tarantool", &format!("{SUITE}\n{LAUNCHER}"), unpack).map(drop)
}

/// A folder with `tarantool`, whose LuaJIT is GC64, and with the libraries that it needs in `root`.
pub fn build(arch: Arch) -> Result<PathBuf> {
    let recipe = format!("{SUITE} {HEADERS:?}\n{}", include_str!("../lab/tarantool.sh"));
    cache::version(&format!("tarantool-gc64-{arch}"), &recipe, |folder| {
        cross::install_compilers(arch)?;
        install::debian(&["cmake", "dpkg-dev", "qemu-user"])?;
        fs::create_dir_all(folder)?;
        {
            let archive = Archive::open(SUITE, arch)?;
            archive.unpack_system(HEADERS, &folder.join("root"))?;
            archive.download_source("tarantool", folder)?;
        }
        let script = checkout().join("xtask/lab/tarantool.sh");
        command(script).arg(arch.machine()).current_dir(folder).run()
    })
}
