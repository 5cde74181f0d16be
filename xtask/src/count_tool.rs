//! `cargo xtask count-tool`: the second executable that `unspool count` needs.
//!
//! It is the Rust code in `crates/count/tool`, a C shim, and Valgrind's core, linked as Valgrind
//! links its own tools. It runs where Valgrind is not installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::archive::Archive;
use crate::cargo::{cargo, target_dir};
use crate::shell::{Run, announce, checkout, command, replace};
use crate::{cache, install};

/// The executable's name.
pub const NAME: &str = "unspool-count";

const LIBRARY: &str = "count-tool/libunspool_count_tool.a";

/// The functions of Valgrind's core whose calls go to the shim.
const WRAPPED: [&str; 6] =
    ["client_exit", "debugLog", "di_notify_mmap", "do_syscall", "getenv", "kill_self"];

/// Builds it, and puts it in `folder` or else beside this checkout's builds of `unspool`.
pub fn run(folder: Option<&str>) -> Result<()> {
    let tool = build_for_host()?;
    let own = ["debug", "release"].map(|profile| target_dir().join(profile));
    for folder in folder.map_or(own.into(), |folder| vec![PathBuf::from(folder)]) {
        place(&tool, &folder)
            .with_context(|| format!("cannot put {NAME} in {}", folder.display()))?;
    }
    Ok(())
}

/// Links against this machine's Valgrind, wherever pkg-config finds it.
fn build_for_host() -> Result<PathBuf> {
    if !command("pkg-config").arg("valgrind").status().is_ok_and(|status| status.success()) {
        install::debian(&["gcc", "pkg-config", "valgrind"])?;
    }
    announce(&format!("building {NAME}"));
    compile(&mut cargo())?;
    let tool = target_dir().join("count-tool").join(NAME);
    link(command("cc"), &Valgrind::find(None)?, &target_dir().join(LIBRARY), &tool)?;
    Ok(tool)
}

/// Makes `tool` for a guest or a tarball, with a `cargo` that builds for `arch` in `target`.
pub fn build_for(arch: Arch, mut cargo: Command, target: &Path, tool: &Path) -> Result<()> {
    let root = cache::folder(&format!("valgrind-{arch}"), "bookworm", |folder| {
        Archive::open("bookworm", arch)?.unpack(&["valgrind"], folder)
    })?;
    let valgrind = Valgrind::find(Some((&root, &format!("usr/lib/{}", arch.gnu()))))?;
    compile(cargo.env("CARGO_BUILD_TARGET", arch.triple()))?;
    let library = target.join(arch.triple()).join(LIBRARY);
    link(command(format!("{}-gcc", arch.gnu())), &valgrind, &library, tool)
}

fn compile(cargo: &mut Command) -> Result<()> {
    cargo.args(["rustc", "--package", "unspool-count-tool", "--crate-type", "staticlib"]);
    cargo.args(["--no-default-features", "--features", "freestanding"]);
    cargo.args(["--profile", "count-tool", "--locked"]).run()
}

/// What Valgrind's pkg-config file says.
struct Valgrind {
    headers: String,
    libraries: String,
    arch: String,
    load_address: String,
}

impl Valgrind {
    /// This machine's, or the one that is unpacked at a root, with that folder for its libraries.
    fn find(unpacked: Option<(&Path, &str)>) -> Result<Self> {
        let variable = |name: &str| {
            let mut pkg_config = command("pkg-config");
            if let Some((root, folder)) = unpacked {
                pkg_config.env("PKG_CONFIG_PATH", root.join(folder).join("pkgconfig"));
                pkg_config.arg(format!("--define-variable=prefix={}/usr", root.display()));
            }
            let value = pkg_config.args(["--variable", name, "valgrind"]).read()?;
            anyhow::Ok(value.trim().to_owned())
        };
        Ok(Self {
            headers: variable("includedir")?,
            libraries: variable("libdir")? + "/valgrind",
            arch: variable("arch")?,
            load_address: variable("valt_load_address")?,
        })
    }
}

fn link(mut cc: Command, valgrind: &Valgrind, library: &Path, tool: &Path) -> Result<()> {
    let Valgrind { headers, libraries, arch, load_address } = valgrind;
    cc.args(["-O2", "-Wall", "-fno-builtin", "-fno-stack-protector", "-fno-pie"]);
    cc.args(["-fno-strict-aliasing", "-isystem", headers, "-DVGO_linux"]);
    cc.args([format!("-DVGA_{arch}"), format!("-DVGP_{arch}_linux")]);
    cc.arg(format!("-DVGPV_{arch}_linux_vanilla"));
    let shim = checkout().join("crates/count/tool/shim");
    let files = ["caches.c", "core.c", "instrument.c", "log.c", "main.c", "socket.c"];
    cc.args(files.map(|file| shim.join(file))).arg(library);
    cc.args([
        "-static",
        "-no-pie",
        "-nostdlib",
        "-u",
        "_start",
        "-Wl,--build-id=none,--strip-debug",
    ]);
    cc.arg(format!("-Wl,-Ttext-segment={load_address}"));
    cc.args(WRAPPED.map(|function| format!("-Wl,--wrap=vgPlain_{function}")));
    cc.arg("-Wl,--wrap=sanityCheckIRSB");
    cc.args(["-L", libraries, "-Wl,--start-group", "-lgcc"]);
    cc.args(["coregrind", "vex", "gcc-sup"].map(|name| format!("-l{name}-{arch}-linux")));
    replace(tool, |partial| cc.args(["-Wl,--end-group", "-o"]).arg(partial).run())
}

fn place(tool: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    replace(&folder.join(NAME), |partial| Ok(fs::copy(tool, partial).map(drop)?))
}
