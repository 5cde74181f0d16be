//! The kernels that guests boot.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::archive::Archive;
use crate::shell::{Run, checkout, command};
use crate::{cache, install};

/// The kernel of a guest that names none.
pub const DEFAULT: &str = "6.12";

/// The oldest that runs the walker. Its verifier has the tightest limits, so the tests use it.
pub const OLDEST_WITH_BPF: &str = "6.1";

/// A kernel's name, its suite, its package with `*` for the architecture, and where it exists.
pub const KERNELS: &[(&str, &str, &str, &[Arch])] = &[
    ("5.10", "bullseye", "linux-image-*", &Arch::ALL),
    ("6.1", "bookworm", "linux-image-*", &Arch::ALL),
    ("6.12", "trixie", "linux-image-*", &Arch::ALL),
    ("newest", "sid", "linux-image-*", &Arch::ALL),
    ("16k", "trixie", "linux-image-*-16k", &[Arch::Arm64]),
    ("cloud", "trixie", "linux-image-cloud-*", &Arch::ALL),
    ("rt", "trixie", "linux-image-rt-*", &Arch::ALL),
    (LOCKDEP, "trixie", "linux-source-6.12", &[Arch::Amd64]),
];

/// The one that is built from source, since no packaged kernel checks its locks.
pub const LOCKDEP: &str = "lockdep";

/// A kernel that is ready to boot.
pub struct Kernel {
    /// Its architecture.
    pub arch: Arch,
    /// A folder with `vmlinuz` and `initramfs`.
    pub folder: PathBuf,
}

/// Fetches or builds the kernel called `name`.
pub fn get(name: &str, arch: Arch) -> Result<Kernel> {
    let known: Vec<_> = KERNELS.iter().filter(|kernel| kernel.3.contains(&arch)).collect();
    let (_, suite, package, _) =
        known.iter().find(|kernel| kernel.0 == name).with_context(|| {
            let names: Vec<_> = known.iter().map(|kernel| kernel.0).collect();
            format!("{arch} has no kernel `{name}`: choose from {}", names.join(", "))
        })?;
    let package = package.replace('*', &arch.to_string());
    let built = (name == LOCKDEP).then(|| build_lockdep(suite, &package)).transpose()?;

    let recipe = format!("{suite} {built:?}\n{}", include_str!("../../vm/initramfs.sh"));
    let folder = cache::version(&format!("kernel-{name}-{arch}"), &recipe, |folder| {
        install::debian(&["cpio", "kmod", "xz-utils"])?;
        let unpacked = folder.join("unpacked");
        Archive::open("trixie", arch)?.unpack(&["busybox-static"], &unpacked)?;
        match &built {
            Some(image) => drop(std::fs::copy(image, unpacked.join("vmlinuz"))?),
            None => unpack_image(&Archive::open(suite, arch)?, &package, &unpacked)?,
        }
        command(checkout().join("xtask/vm/initramfs.sh")).current_dir(folder).run()?;
        Ok(std::fs::remove_dir_all(unpacked)?)
    })?;
    Ok(Kernel { arch, folder })
}

/// Unpacks the image for which the package `meta` stands, in one package or split into two.
fn unpack_image(archive: &Archive, meta: &str, root: &Path) -> Result<()> {
    let mut packages = archive.dependencies(meta)?;
    packages.retain(|name| name.starts_with("linux-image-"));
    ensure!(packages.len() == 1, "{meta} stands for no one kernel");
    let parts = archive.dependencies(&packages[0])?.into_iter();
    packages.extend(
        parts.filter(|p| p.starts_with("linux-binary-") || p.starts_with("linux-modules-")),
    );
    archive.unpack(&packages.iter().map(String::as_str).collect::<Vec<_>>(), root)
}

fn build_lockdep(suite: &str, source: &str) -> Result<PathBuf> {
    let recipe = include_str!("../../lab/lockdep.config");
    let folder = cache::version("lockdep", recipe, |folder| {
        crate::cross::install_compilers(Arch::Amd64)?;
        install::debian(&["bc", "bison", "dwarves", "flex", "libssl-dev"])?;
        Archive::open(suite, Arch::HOST)?.unpack(&[source], folder)?;
        // It lies outside the folder so that an interrupted build can carry on.
        let work = cache::dev_cache().join("lockdep-build");
        std::fs::create_dir_all(&work)?;
        let lab = checkout().join("xtask/lab");
        let mut build = command(lab.join("lockdep.sh"));
        build.arg(folder.join(format!("usr/src/{source}.tar.xz"))).arg(lab.join("lockdep.config"));
        build.arg(folder.join("vmlinuz")).current_dir(&work).run()?;
        std::fs::remove_dir_all(folder.join("usr"))?;
        Ok(std::fs::remove_dir_all(work)?)
    })?;
    Ok(folder.join("vmlinuz"))
}
