//! Static builds of unspool for either architecture: what guests run and tarballs hold.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::archive::Archive;
use crate::cargo::{Executable, cargo, executables, target_dir};
use crate::shell::{announce, checkout, replace};
use crate::{cache, count_tool, install, packages};

/// The oldest Rust that unspool supports, so these builds check that promise too.
const RUST: &[&str] = &[
    "rust=1.94.0",
    "rust-std-aarch64-unknown-linux-gnu=1.94.0",
    "rust-std-x86_64-unknown-linux-gnu=1.94.0",
];

/// Makes one of our crates compile quickly and check itself. Dependencies stay as they are in a
/// release, so they are built once for both.
const CHECKED: &[&str] =
    &["incremental = true", "debug-assertions = true", "overflow-checks = true"];

/// Those of our crates that are too slow under emulation without some optimization.
const OPTIMIZED: &[&str] = &[
    "unspool-binary",
    "unspool-profile",
    "unspool-runtimes",
    "unspool-symbols",
    "unspool-target",
    "unspool-unwind",
];

/// What to build.
#[derive(Clone, Copy)]
pub enum Goal<'a> {
    /// The executables as users get them.
    Release,
    /// The executables, with debug assertions.
    Checked,
    /// Those, and the integration tests with these names, which may be globs.
    Tests(&'a [&'a str]),
}

/// An executable that cargo made.
pub struct Built {
    /// This checkout's own copy.
    pub file: PathBuf,
    /// Where cargo put it, which is where tests look for it.
    pub original: PathBuf,
    /// Its target's name.
    pub name: String,
    /// Whether it is a test.
    pub is_test: bool,
}

/// Installs gcc and g++ for `arch`.
pub fn install_compilers(arch: Arch) -> Result<()> {
    install::debian(packages::BUILD)?;
    if arch == Arch::HOST {
        return Ok(());
    }
    install::debian(&[&format!("g++-{}", arch.gnu().replace('_', "-"))])
}

/// Builds `goal` for `arch`, in a target folder that every checkout shares.
pub fn build(arch: Arch, goal: Goal) -> Result<Vec<Built>> {
    let _lock = cache::lock("static-target")?;
    let mut cargo = configured_cargo(arch)?;
    match goal {
        Goal::Tests(names) => {
            cargo.args(["test", "--no-run"]).args(names.iter().flat_map(|name| ["--test", name]))
        }
        _ => cargo.args(["build", "--bins"]),
    };
    cargo.args(["--workspace", "--exclude", "xtask", "--release", "--locked"]);
    cargo.args(["--target", &arch.triple()]);
    let mut copies = target_dir().join("static").join(arch.to_string());
    if let Goal::Release = goal {
        copies.push("release");
    } else {
        for name in own_crates()? {
            let level = format!("opt-level = {}", u8::from(OPTIMIZED.contains(&name.as_str())));
            for setting in CHECKED.iter().chain([&level.as_str()]) {
                cargo.args(["--config", &format!("profile.release.package.{name}.{setting}")]);
            }
        }
    }
    fs::create_dir_all(&copies)?;

    announce(&format!("building for {arch}"));
    let mut built = Vec::new();
    for Executable { path: original, name, is_test } in executables(&mut cargo)? {
        let file = copies.join(original.file_name().context("cargo named no file")?);
        replace(&file, |partial| Ok(fs::copy(&original, partial).map(drop)?))?;
        built.push(Built { file, original, name, is_test });
    }

    let (file, name) = (copies.join(count_tool::NAME), count_tool::NAME.to_owned());
    let target = cache::dev_cache().join("static-target");
    count_tool::build_for(arch, configured_cargo(arch)?, &target, &file)?;
    let original = target.join(arch.triple()).join("release").join(&name);
    built.push(Built { file, original, name, is_test: false });
    Ok(built)
}

/// The packages in the lock file that come from no registry.
fn own_crates() -> Result<Vec<String>> {
    let lock = fs::read_to_string(checkout().join("Cargo.lock"))?;
    let own = lock.split("[[package]]").filter(|package| !package.contains("\nsource = "));
    Ok(own.filter_map(|package| Some(package.split('"').nth(1)?.to_owned())).collect())
}

fn configured_cargo(arch: Arch) -> Result<Command> {
    install_compilers(arch)?;
    let rust = install::conda("rust", RUST)?;
    let (gnu, libraries) = (arch.gnu(), libraries(arch)?);
    let (target, libraries) = (arch.triple().replace('-', "_"), libraries.display());
    let setting = |name| format!("CARGO_TARGET_{}_{name}", target.to_uppercase());

    let mut cargo = cargo();
    cargo.env("RUSTC", rust.join("bin/rustc")).env("RUSTC_WORKSPACE_WRAPPER", wrapper()?);
    // The shared folder is a cache already, and a second wrapper would take ours for the compiler.
    cargo.env("RUSTC_WRAPPER", "");
    cargo.env("CARGO_TARGET_DIR", cache::dev_cache().join("static-target"));
    cargo.env_remove("RUSTFLAGS").env_remove("LD_LIBRARY_PATH");
    // The host's linker links build scripts too, and naming it would have them all built again.
    if arch != Arch::HOST {
        cargo.env(setting("LINKER"), format!("{gnu}-gcc"));
    }
    let flags = format!("-C target-feature=+crt-static -L {libraries}/usr/lib/{gnu}");
    cargo.env(setting("RUSTFLAGS"), flags);
    // Build scripts use libbpf too, and it watches the host's variable. If only the host's own
    // build set that, each change of architecture would build libbpf again, and all that follows.
    for arch in [arch, Arch::HOST] {
        let variable = format!("CFLAGS_{}", arch.triple().replace('-', "_"));
        cargo.env(variable, format!("-I{}/usr/include", self::libraries(arch)?.display()));
    }
    Ok(cargo)
}

/// libbpf's libraries. Debian 12's libelf is the last that needs nothing but zlib.
fn libraries(arch: Arch) -> Result<PathBuf> {
    cache::folder(&format!("libraries-{arch}"), "bookworm", |folder| {
        Archive::open("bookworm", arch)?.unpack(&["libelf-dev", "zlib1g-dev"], folder)
    })
}

/// A wrapper that only runs rustc. Cargo hashes its path into the names of the workspace's own
/// outputs, so one checkout never takes another's for fresh.
fn wrapper() -> Result<PathBuf> {
    let wrapper = target_dir().join("static-rustc");
    if !wrapper.exists() {
        symlink("/usr/bin/env", &wrapper)?;
    }
    Ok(wrapper)
}

/// Fills `folder` with tools that have their usual names, such as `gcc`, and build for `arch`.
///
/// Headers and libraries that the compilers lack are found in the guest's `root`.
pub fn write_tools(arch: Arch, root: &Path, folder: &Path) -> Result<()> {
    install_compilers(arch)?;
    fs::create_dir_all(folder)?;
    let script = |name: &str, line: String| {
        fs::write(folder.join(name), format!("#!/bin/sh\nexec {line}\n"))?;
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))
    };
    let (gnu, machine, root) = (arch.gnu(), arch.machine(), root.display());
    let binutils = "addr2line ar as dwp ld nm objcopy objdump ranlib readelf strip";
    for tool in binutils.split(' ') {
        script(tool, format!(r#"/usr/bin/{gnu}-{tool} "$@""#))?;
    }
    let headers = format!("-idirafter '{root}/usr/include' -idirafter '{root}/usr/include/{gnu}'");
    for (name, tool) in [("cc", "gcc"), ("gcc", "gcc"), ("c++", "g++"), ("g++", "g++")] {
        script(name, format!(r#"/usr/bin/{gnu}-{tool} "$@" {headers}"#))?;
    }
    for tool in ["clang", "clang++"] {
        script(
            tool,
            format!(r#"/usr/bin/{tool} --target={gnu} -Qunused-arguments "$@" {headers}"#),
        )?;
    }
    let specs = folder.join("musl.specs");
    let musl = format!("{root}/usr/lib/{machine}-linux-musl/musl-gcc.specs");
    let musl = fs::read_to_string(musl).unwrap_or_default();
    fs::write(&specs, musl.replace("/usr/", &format!("{root}/usr/")))?;
    script("musl-gcc", format!(r#"/usr/bin/{gnu}-gcc "$@" -specs '{}'"#, specs.display()))?;
    let rustc = install::conda("rust", RUST)?.join("bin/rustc");
    let (rustc, triple) = (rustc.display(), arch.triple());
    script("rustc", format!(r#"'{rustc}' --target {triple} -C linker={gnu}-gcc "$@""#))?;
    Ok(())
}
