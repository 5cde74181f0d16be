//! Debian's packages of any suite and architecture, unpacked without touching this machine's own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::shell::{Run, command};
use crate::{cache, install};

/// One suite of Debian for one architecture, with an apt state of its own.
pub struct Archive {
    state: PathBuf,
    _lock: File,
}

impl Archive {
    /// Fetches the suite's index from the mirror that this machine's apt uses.
    pub fn open(suite: &str, arch: Arch) -> Result<Self> {
        let name = format!("apt-{suite}-{arch}");
        let archive = Self { _lock: cache::lock(&name)?, state: cache::dev_cache().join(name) };
        for folder in ["lists/partial", "archives/partial", "none"] {
            fs::create_dir_all(archive.state.join(folder))?;
        }
        let keys = "/usr/share/keyrings/debian-archive-keyring.gpg";
        // Signatures are checked but dates are not, so that a snapshot or a cache can be the mirror.
        let source =
            format!("deb [signed-by={keys} check-valid-until=no] {} {suite} main", mirror()?);
        fs::write(archive.state.join("sources.list"), source)?;
        fs::write(archive.state.join("status"), "")?;
        let state = archive.state.display();
        let settings = format!(
            r#"APT {{ Architecture "{arch}"; Install-Recommends "false"; Sandbox::User "root"; }};
#clear APT::Architectures;
#clear APT::Update;
APT::Architectures {{ "{arch}"; }};
APT::Default-Release "";
Acquire::Languages "none";
Dir {{ State "{state}"; State::status "{state}/status"; Cache "{state}"; }};
Dir::Etc {{ sourcelist "{state}/sources.list"; sourceparts "{state}/none"; }};
Dir::Etc {{ preferences "{state}/status"; preferencesparts "{state}/none"; }};
"#
        );
        fs::write(archive.state.join("apt.conf"), settings)?;
        archive.apt("apt-get").args(["-qq", "update", "--error-on=any"]).run()?;
        Ok(archive)
    }

    fn apt(&self, tool: &str) -> Command {
        let mut apt = command(tool);
        apt.arg("-c").arg(self.state.join("apt.conf")).current_dir(self.state.join("archives"));
        apt
    }

    /// The packages on which `package` depends directly.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let listing = self.apt("apt-cache").args(["depends", package]).read()?;
        let names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(str::to_owned).collect())
    }

    /// Downloads just `packages`, and returns their files.
    pub fn download(&self, packages: &[&str]) -> Result<Vec<PathBuf>> {
        let mut elsewhere = self.apt("apt-get");
        elsewhere.current_dir(self.state.join("none"));
        let listing = elsewhere.args(["-qq", "download", "--print-uris"]).args(packages).read()?;
        self.apt("apt-get").args(["-qq", "download"]).args(packages).run()?;
        let names = listing.lines().filter_map(|line| line.split(' ').nth(1));
        Ok(names.map(|name| self.state.join("archives").join(name)).collect())
    }

    /// Downloads the files of the source package called `package` into `folder`.
    pub fn download_source(&self, package: &str, folder: &Path) -> Result<()> {
        let list = self.state.join("sources.list");
        let binaries = fs::read_to_string(&list)?;
        fs::write(list, format!("{binaries}\n{}", binaries.replacen("deb", "deb-src", 1)))?;
        self.apt("apt-get").args(["-qq", "update", "--error-on=any"]).run()?;
        let mut apt = self.apt("apt-get");
        apt.args(["-qq", "source", "--download-only", package]).current_dir(folder).run()
    }

    /// Unpacks just `packages` under `root`. None of their scripts run.
    pub fn unpack(&self, packages: &[&str], root: &Path) -> Result<()> {
        install::debian(&["xz-utils"])?;
        fs::create_dir_all(root)?;
        let script = r#"for package; do
            dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink \
                --exclude=./usr/share/{doc,info,locale,man} || exit
        done"#;
        let mut bash = command("bash");
        bash.args(["-o", "pipefail", "-c", script, "unpack"]).args(self.download(packages)?);
        bash.current_dir(root).run()
    }

    /// Unpacks `packages` and all that they depend on under `root`, with `/usr` merged.
    pub fn unpack_system(&self, packages: &[&str], root: &Path) -> Result<()> {
        for folder in ["bin", "lib", "lib64", "sbin"] {
            fs::create_dir_all(root.join("usr").join(folder))?;
            std::os::unix::fs::symlink(Path::new("usr").join(folder), root.join(folder))?;
        }
        let plan = self.apt("apt-get").args(["--simulate", "install"]).args(packages).read()?;
        let all = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        self.unpack(&all.collect::<Vec<_>>(), root)
    }
}

fn mirror() -> Result<String> {
    let listed = || {
        let mut apt = command("apt-get");
        let found =
            apt.args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]).read()?;
        anyhow::Ok(found.lines().next().map(str::to_owned))
    };
    if listed()?.is_none() {
        install::update_apt();
    }
    listed()?.context("this machine's apt has no Debian mirror")
}
