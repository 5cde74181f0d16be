//! Installing what is missing, from Debian and from conda-forge.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::shell::{Run, announce, as_root, command, on_path};
use crate::{cache, packages, swift};

/// Installs everything that the tests need on this machine.
pub fn for_tests() -> Result<()> {
    debian(&[packages::BUILD, packages::TEST].concat())?;
    Arch::ALL.into_iter().try_for_each(crate::cross::install_compilers)?;
    for (name, packages) in packages::ENVIRONMENTS {
        conda(name, packages)?;
    }
    pip("agent", packages::AGENT_ORACLES)?;
    crate::cuda::install()?;
    crate::php::for_tests()?;
    crate::tarantool::unpack()?;
    crate::viewer::tools()?;
    swift::root()?;
    crate::count_tool::run(None)
}

/// The folder of the one called `name` among [`packages::ENVIRONMENTS`].
pub fn environment(name: &str) -> Result<PathBuf> {
    let listed = packages::ENVIRONMENTS.iter().find(|(listed, _)| *listed == name);
    conda(name, listed.with_context(|| format!("no environment is called {name}"))?.1)
}

/// Installs those of Debian's `packages` that are missing. It never removes one to make room.
pub fn debian(packages: &[&str]) -> Result<()> {
    let known = command("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .read()
        .with_context(|| format!("xtask needs Debian, to install {}", packages.join(" ")))?;
    let installed: Vec<_> = known.lines().filter_map(|l| l.strip_prefix("installed ")).collect();
    let missing: Vec<_> = packages.iter().copied().filter(|p| !installed.contains(p)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    announce(&format!("installing {}", missing.join(" ")));
    update_apt();
    apt().args(["install", "--no-install-recommends", "--no-remove"]).args(missing).run()
}

/// Refreshes this machine's package lists.
pub fn update_apt() {
    // A source that is not Debian's may be unreachable. If that matters, the next step says so.
    if let Err(error) = apt().arg("update").run() {
        eprintln!("xtask: {error:#}");
    }
}

fn apt() -> Command {
    let mut apt = as_root("env");
    apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    apt.args(["-o", "DPkg::Lock::Timeout=300", "-o", "Dpkg::Use-Pty=0"]);
    // Its chatter is not the output of the command that needed the packages.
    apt.stdout(std::io::stderr());
    apt
}

/// The folder of an environment that holds conda-forge's `packages`.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cache::folder(name, &packages.join(" "), |folder| {
        if on_path("micromamba") {
            let mut micromamba = command("micromamba");
            micromamba.args(["create", "-qy", "--override-channels", "-c", "conda-forge", "-p"]);
            return micromamba.arg(folder).args(packages).run();
        }
        let python = pip("rattler", &["py-rattler"])?.join("bin/python");
        command(python).args(["-c", RATTLER]).arg(folder).args(packages).run()
    })
}

/// Does what `micromamba create` does, with the conda project's own library, which PyPI has.
const RATTLER: &str = "
import asyncio, os, sys, rattler
async def create(folder, *packages):
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(['conda-forge'], packages, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)
asyncio.run(create(*sys.argv[1:]))
os._exit(0)  # The library's threads can crash an interpreter that is shutting down.
";

/// The folder of a Python environment that holds PyPI's `packages`.
pub fn pip(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cache::folder(name, &packages.join(" "), |folder| {
        debian(&["python3-venv"])?;
        command("/usr/bin/python3").args(["-m", "venv"]).arg(folder).run()?;
        command(folder.join("bin/pip")).args(["install", "--quiet"]).args(packages).run()
    })
}
