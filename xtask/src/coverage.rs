//! `cargo xtask coverage`: which lines of the workspace, and of the natively compiled walker, the tests run.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::{executables, target_dir};
use crate::shell::{Run, announce, command};
use crate::{install, test};

/// What is not the product.
const IGNORED: &str =
    r"^/rustc/|/\.cargo/|/\.rustup/|/target/|/(tests|examples|testkit|xtask)/|/tests\.rs$";

/// Runs the native tests, prints a line for each file, and writes each line's count to a file.
pub fn run() -> Result<()> {
    install::for_tests()?;
    let (llvm, folder) = (llvm_tools()?, target_dir().join("coverage"));
    fs::create_dir_all(&folder)?;
    // Some tests run unspool as another user, who has to reach its counts.
    let raw = tempfile::Builder::new().prefix("unspool-coverage-").tempdir()?;
    fs::set_permissions(raw.path(), Permissions::from_mode(0o755))?;
    let wrapper = write_wrapper(&folder)?;
    let tests = || {
        let mut cargo = test::native_tests();
        cargo
            .env("RUSTC_WORKSPACE_WRAPPER", &wrapper)
            .env("UNSPOOL_COVERAGE_CC", llvm.join("clang"));
        cargo.env("LLVM_PROFILE_FILE", raw.path().join("%m.profraw"));
        cargo
    };

    announce("building with counters");
    let built = executables(tests().arg("--no-run"))?;
    let unspool = built.iter().find(|it| it.name == "unspool" && it.path.ends_with("unspool"));
    let mut first_run = command(&unspool.context("cargo did not build unspool")?.path);
    first_run.arg("--version").env("LLVM_PROFILE_FILE", raw.path().join("%m.profraw")).read()?;
    files_in(raw.path())?
        .iter()
        .try_for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o666)))?;
    announce("testing");
    let tested = tests().run();

    let merged = folder.join("counts.profdata");
    let mut merge = command(llvm.join("llvm-profdata"));
    // A process that a test kills can leave half a file.
    merge.args(["merge", "--sparse", "--failure-mode=all", "-o"]).arg(&merged);
    merge.args(files_in(raw.path())?).run()?;
    let report = |action: &str| -> Command {
        let mut report = command(llvm.join("llvm-cov"));
        report.args([action, "--ignore-filename-regex", IGNORED, "--instr-profile"]).arg(&merged);
        report.args(built.iter().flat_map(|it| ["--object".as_ref(), it.path.as_os_str()]));
        report
    };
    let lines = folder.join("lines.txt");
    report("show").arg("--show-instantiations=false").stdout(File::create(&lines)?).run()?;
    report("report").args(["--show-region-summary=false", "--show-branch-summary=false"]).run()?;
    println!("each line's count is in {}", lines.display());
    tested
}

/// The folder of clang and LLVM's tools in rustc's own version, since the format of counts changes.
fn llvm_tools() -> Result<PathBuf> {
    let about = command("rustc").arg("-vV").read()?;
    let version = about.split_once("LLVM version: ").and_then(|it| it.1.split('.').next());
    let version = version.context("rustc does not name its LLVM")?;
    let packages = ["clang", "llvm-tools"].map(|package| format!("{package}={version}"));
    Ok(install::conda("llvm", &packages.each_ref().map(String::as_str))?.join("bin"))
}

/// Cargo gives only the workspace's own crates to this, and keeps their outputs apart from the
/// usual ones. So no list of crates is kept, and no dependency is built again.
fn write_wrapper(folder: &Path) -> Result<PathBuf> {
    let wrapper = folder.join("rustc");
    fs::write(&wrapper, "#!/bin/sh\nexec \"$@\" -C instrument-coverage\n")?;
    fs::set_permissions(&wrapper, Permissions::from_mode(0o755))?;
    Ok(wrapper)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}
