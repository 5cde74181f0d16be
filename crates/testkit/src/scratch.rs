//! A temporary folder in which a test builds and runs programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

use crate::Running;
use crate::cache::dev_cache;
use crate::tools::{dotnet_root, search_path};

/// The folder of test programs, which shell commands know as `$W`.
pub fn workloads() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads")
}

/// A folder that is removed when dropped.
pub struct Scratch(TempDir);

impl Scratch {
    /// Makes an empty folder.
    #[expect(clippy::new_without_default, reason = "it makes a folder")]
    pub fn new() -> Self {
        Self(TempDir::with_prefix("unspool-test-").expect("cannot make a temporary folder"))
    }

    /// The path of `name` in this folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// The text of the file called `name`.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Writes the file called `name`.
    #[track_caller]
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap_or_else(|error| panic!("{name}: {error}"));
    }

    /// A shell command that runs in this folder, with a cache of its own and no symbol server.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-c", script]).current_dir(self.0.path());
        command.env("W", workloads()).env("XDG_CACHE_HOME", self.path(".cache"));
        command.env("PATH", search_path()).env("GOCACHE", dev_cache().join("go-build"));
        command.env("GOTOOLCHAIN", "local").env("UNSPOOL_DEV_CACHE", dev_cache());
        // A .NET program that is killed would leave its debugger's pipes in /tmp.
        command.env("DOTNET_EnableDiagnostics", "0");
        command.env_remove("SUDO_UID").env_remove("DEBUGINFOD_URLS").stdin(Stdio::null());
        command
    }

    /// Runs a shell command to its end, whatever its status.
    pub fn try_run(&self, script: &str) -> Output {
        self.command(script).output().expect("cannot start bash")
    }

    /// Runs a shell command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let output = self.try_run(script);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "`{script}` ended with {}:\n{errors}", output.status);
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Runs a shell command that builds a workload. Compilers and binary tools go through here.
    ///
    /// In an emulated guest the host runs it, with tools of the same names that build for the
    /// guest. So it must not run what it builds, and it finds the guest's files under `$SYSROOT`.
    #[track_caller]
    pub fn build(&self, script: &str) {
        let Some(requests) = std::env::var_os("UNSPOOL_BUILDER") else {
            self.run(script);
            return;
        };
        if let Err(error) = crate::host::build(Path::new(&requests), self.0.path(), script) {
            panic!("`{script}` failed on the host:\n{error}");
        }
    }

    /// Compiles `dotnet/NAME.cs` into `NAME.dll`. The name can be followed by the compiler's options.
    #[track_caller]
    pub fn build_dotnet(&self, name: &str) {
        let libraries = std::env::var("UNSPOOL_DOTNET_LIBRARIES").unwrap_or_default();
        let root = dotnet_root();
        self.build(&format!("LIBRARIES={libraries} $W/dotnet/build.sh {} {name}", root.display()));
    }

    /// Starts one program and waits until it prints `ready`.
    #[track_caller]
    pub fn start(&self, program: &str) -> Running {
        Running::until_ready(self.command(&format!("exec {program}")))
    }
}
