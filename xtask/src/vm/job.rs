//! One boot of a guest, which talks to xtask through files in the folder that it knows as `/job`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::builder::Builder;
use super::kernel::Kernel;
use super::qemu::Guest;
use super::userland::Userland;
use crate::cargo::target_dir;
use crate::cross::Built;

/// A guest that is ready to boot.
pub struct Job {
    kernel: Kernel,
    userland: Userland,
    folder: PathBuf,
    shares: Vec<PathBuf>,
    /// How long the guest may run before it counts as hung.
    pub limit: Option<Duration>,
}

impl Job {
    /// Prepares to boot `kernel` with `userland`.
    pub fn new(kernel: Kernel, userland: Userland) -> Result<Self> {
        static JOBS: AtomicU32 = AtomicU32::new(0);
        let name = format!("{}-{}", std::process::id(), JOBS.fetch_add(1, Ordering::Relaxed));
        let folder = target_dir().join("guests").join(name);
        let _ = fs::remove_dir_all(&folder);
        for inside in ["builds", "files"] {
            fs::create_dir_all(folder.join(inside))?;
        }
        Ok(Self { kernel, userland, folder, shares: Vec::new(), limit: None })
    }

    /// Lets the guest read and write `folder`, under the same path.
    pub fn share(&mut self, folder: &Path) {
        self.shares.push(folder.to_owned());
    }

    /// Gives the guest a copy of `file` at the absolute path `inside`.
    pub fn add(&self, file: &Path, inside: &Path) -> Result<()> {
        let copy = self.folder.join("files").join(inside.strip_prefix("/")?);
        fs::create_dir_all(copy.parent().context("a file needs a name")?)?;
        fs::copy(file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
        Ok(())
    }

    /// Puts unspool's own executables on the guest's `PATH`.
    pub fn install(&self, built: &[Built]) -> Result<()> {
        let mut programs = built.iter().filter(|built| !built.is_test);
        programs.try_for_each(|it| self.add(&it.file, &Path::new("/usr/local/bin").join(&it.name)))
    }

    /// Runs a bash script as root, and returns its status. Its errors go to our standard error.
    pub fn run(&self, script: &str, output: &mut dyn Write) -> Result<u8> {
        self.run_into(script, output, &mut io::stderr())
    }

    /// The same, with the script's errors going to `errors`.
    pub fn run_into(
        &self,
        script: &str,
        output: &mut dyn Write,
        errors: &mut dyn Write,
    ) -> Result<u8> {
        let path = |name| self.folder.join(name);
        fs::write(path("init.sh"), include_str!("../../vm/init.sh"))?;
        fs::write(path("script"), script)?;
        let shares = self.shares.iter().flat_map(|folder| [folder.as_os_str().as_bytes(), b"\0"]);
        fs::write(path("shares"), shares.collect::<Vec<_>>().concat())?;
        let follow = |name| File::create(path(name)).and_then(|_| File::open(path(name)));
        let (mut stdout, mut stderr) = (follow("stdout")?, follow("stderr")?);

        let mut builder = Builder::new(self.kernel.arch, &self.userland.root, &self.folder);
        let shares = [std::slice::from_ref(&self.folder), &self.shares].concat();
        let guest = Guest::boot(&self.kernel, &self.userland.disk, &shares, &self.folder);
        let mut guest = guest.with_context(|| self.console())?;
        let start = Instant::now();
        let is_late = || self.limit.is_some_and(|limit| start.elapsed() > limit);
        loop {
            let is_running = guest.is_running()?;
            io::copy(&mut stdout, output)?;
            output.flush()?;
            io::copy(&mut stderr, errors)?;
            if !is_running || is_late() {
                break;
            }
            builder.serve()?;
            std::thread::sleep(Duration::from_millis(20));
        }
        let status = fs::read_to_string(path("status")).unwrap_or_default().trim().parse().ok();
        let what = if is_late() { "ran out of time" } else { "stopped before its command ended" };
        status.with_context(|| format!("the guest {what}. {}", self.console()))
    }

    fn console(&self) -> String {
        let console = fs::read(self.folder.join("console")).unwrap_or_default();
        let last = String::from_utf8_lossy(&console[console.len().saturating_sub(6000)..]);
        format!("Its console ends with:\n{}", last.replace('\x1b', "^["))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
