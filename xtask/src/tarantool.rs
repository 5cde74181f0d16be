//! Tarantool, as Debian ships it. Its service is never installed.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

use crate::arch::Arch;
use crate::archive::Archive;
use crate::cache;

/// The only suite that has it.
const SUITE: &str = "bookworm";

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
