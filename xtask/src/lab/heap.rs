//! `unspool heap` against each layout of each allocator, and against Redis's own count.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Step, release};
use crate::arch::Arch;
use crate::archive::Archive;
use crate::shell::{Run, checkout, command};
use crate::{cache, install};

/// Where a C library comes from.
#[derive(Clone, Copy)]
enum Library {
    /// This version, as conda-forge repackages it from Red Hat's relatives.
    Conda(&'static str),
    /// This suite of Debian.
    Debian(&'static str),
}

const LIBRARIES: &[(&str, Library)] = &[
    ("2.17", Library::Conda("2.17")),
    ("2.28", Library::Conda("2.28")),
    ("2.31", Library::Debian("bullseye")),
    ("2.34", Library::Conda("2.34")),
    ("2.41", Library::Debian("trixie")),
    ("sid", Library::Debian("sid")),
];

/// Other allocators: a name, conda-forge's package with its version, and the library in it.
const ALLOCATORS: &[(&str, &str, &str)] = &[
    ("jemalloc-5.2", "libjemalloc=5.2.1", "libjemalloc.so.2"),
    ("jemalloc-5.3.1", "libjemalloc=5.3.1", "libjemalloc.so.2"),
    ("tcmalloc-2.7", "gperftools=2.7", "libtcmalloc_minimal.so"),
    ("tcmalloc-2.18", "gperftools=2.18", "libtcmalloc_minimal.so"),
    ("mimalloc-3.1", "mimalloc=3.1", "libmimalloc.so"),
    ("mimalloc-3.2", "mimalloc=3.2", "libmimalloc.so"),
    ("mimalloc-3.3", "mimalloc=3.3", "libmimalloc.so"),
    ("mimalloc-3.4", "mimalloc=3.4", "libmimalloc.so"),
];

/// A step for each library. They run on the host, so there are none on arm64.
pub fn steps() -> Vec<Step> {
    let glibc = LIBRARIES.iter().map(|&(name, library)| {
        Step::new(format!("heap-glibc-{name}"), move |folder| run(library, folder))
    });
    let others = ALLOCATORS.iter().map(|&(name, package, library)| {
        Step::new(format!("heap-{name}"), move |folder| {
            preloaded(&install::conda(name, &[package])?.join("lib").join(library), folder)
        })
    });
    let all = glibc.chain(others).chain([Step::new("heap-redis", redis)]);
    all.filter(|_| Arch::HOST == Arch::Amd64).collect()
}

/// One of the lab's scripts, which is given unspool and runs in `folder`.
fn script(name: &str, folder: &Path) -> Result<Command> {
    let mut bash = command("bash");
    bash.arg(checkout().join("xtask/lab").join(name)).arg(release::unspool()?).current_dir(folder);
    Ok(bash)
}

fn preloaded(library: &Path, folder: &Path) -> Result<String> {
    let mut gcc = command("gcc");
    gcc.args(["-O2", "-pthread", "crates/testkit/workloads/heap/census.c", "-o"]);
    gcc.arg(folder.join("census")).run()?;
    let preload = format!("LD_PRELOAD={}", library.display());
    Ok(script("heap.sh", folder)?
        .args(["env", &preload, "./census", "60000"])
        .read()?
        .trim()
        .to_owned())
}

fn redis(folder: &Path) -> Result<String> {
    let programs = install::conda("redis", &["redis-server=8"])?.join("bin");
    Ok(script("heap-redis.sh", folder)?.arg(programs).read()?.trim().to_owned())
}

fn sysroot(version: &str) -> Result<PathBuf> {
    let package = format!("sysroot_linux-64={version}");
    let environment = install::conda(&format!("sysroot-{version}"), &[&package])?;
    Ok(environment.join("x86_64-conda-linux-gnu/sysroot"))
}

/// Each glibc runs through its own loader.
fn run(library: Library, folder: &Path) -> Result<String> {
    let libraries = match library {
        Library::Conda(version) => sysroot(version)?.join("lib64"),
        Library::Debian(suite) => {
            let unpack = |root: &Path| Archive::open(suite, Arch::HOST)?.unpack(&["libc6"], root);
            let root = cache::folder(&format!("libc6-{suite}"), "libc6", unpack)?;
            let merged = root.join("usr/lib/x86_64-linux-gnu");
            if merged.join("libc.so.6").exists() {
                merged
            } else {
                root.join("lib/x86_64-linux-gnu")
            }
        }
    };
    // What is built for the oldest library runs on all of them.
    let oldest = sysroot("2.17")?;
    let mut gcc = command("gcc");
    gcc.args(["-O2", "-pthread", "--sysroot"]).arg(&oldest).arg("-B").arg(oldest.join("usr/lib64"));
    gcc.arg("crates/testkit/workloads/heap/census.c").arg("-o").arg(folder.join("census")).run()?;

    let mut found = String::new();
    for mode in ["sbrk", "nobrk", "plain"] {
        let mut check = script("heap.sh", folder)?;
        check.arg(libraries.join("ld-linux-x86-64.so.2")).arg("--library-path").arg(&libraries);
        found = check.args(["./census", "60000", mode]).read()?;
    }
    Ok(found.trim().to_owned())
}
