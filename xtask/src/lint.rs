//! `cargo xtask lint`: each language's formatter and linter, on all of its files.

use anyhow::{Result, ensure};

use crate::cargo::cargo;
use crate::shell::{Run, announce, checkout, command, on_path};
use crate::{install, packages};

/// Checks files, whose paths start at the top of the checkout.
type Linter = fn(&[&str]) -> Result<()>;

/// Each language, the patterns of its files, and its linter, which runs if there are any.
const LANGUAGES: &[(&str, &[&str], Linter)] = &[
    ("C and C++", &["*.c", "*.h", "*.cc", "*.cpp", "*.cu"], c),
    ("Go", &["*.go"], go),
    ("JavaScript, CSS and HTML", &["*.js", "*.css", "*.html"], crate::viewer::lint),
    ("Lua", &["*.lua"], lua),
    ("Python", &["*.py"], python),
    ("shell", &["*.sh", ".ci/run"], shell),
    ("Swift", &["*.swift"], crate::swift::lint),
    ("Rust", &["*.rs"], rust),
];

/// Runs every linter, and fails at the end if any did.
pub fn run() -> Result<()> {
    install::debian(&["git"])?;
    let mut failed = Vec::new();
    for (language, patterns, linter) in LANGUAGES {
        let mut git = command("git");
        git.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]);
        let listed = git.args(*patterns).read()?;
        let files: Vec<_> = listed.split('\0').filter(|f| checkout().join(f).is_file()).collect();
        if files.is_empty() {
            continue;
        }
        announce(&format!("linting {language}"));
        if let Err(error) = linter(&files) {
            eprintln!("xtask: {error:#}");
            failed.push(*language);
        }
    }
    ensure!(failed.is_empty(), "linting failed for {}", failed.join(", "));
    Ok(())
}

/// A folder opts out with `DisableFormat: true` in a `.clang-format` of its own.
fn c(files: &[&str]) -> Result<()> {
    install::debian(&["clang-format"])?;
    command("clang-format").args(["--dry-run", "--Werror"]).args(files).run()
}

fn go(files: &[&str]) -> Result<()> {
    let tools = install::environment("go")?.join("bin");
    let changes = command(tools.join("gofmt")).arg("-d").args(files).read()?;
    ensure!(changes.is_empty(), "gofmt would change:\n{changes}");
    let mut folders: Vec<_> = files.iter().filter_map(|f| Some(f.rsplit_once('/')?.0)).collect();
    folders.sort_unstable();
    folders.dedup();
    for folder in folders {
        let folder = checkout().join(folder);
        let mut vet = command(tools.join("go"));
        if !folder.ancestors().any(|above| above.join("go.mod").exists()) {
            vet.env("GO111MODULE", "off");
        }
        vet.env("CGO_ENABLED", "1").env("CC", "gcc").env("GOTOOLCHAIN", "local");
        vet.current_dir(folder).arg("vet").run()?;
    }
    Ok(())
}

fn lua(files: &[&str]) -> Result<()> {
    install::debian(&["lua-check"])?;
    command("luacheck").args(["--quiet", "--std", "luajit"]).args(files).run()
}

fn python(files: &[&str]) -> Result<()> {
    let ruff = install::pip("ruff", &["ruff==0.14.*"])?.join("bin/ruff");
    command(&ruff).args(["check", "--quiet", "--no-cache"]).args(files).run()?;
    command(&ruff).args(["format", "--diff", "--quiet", "--no-cache"]).args(files).run()
}

fn shell(files: &[&str]) -> Result<()> {
    install::debian(&["shellcheck"])?;
    command("shellcheck").args(files).run()
}

fn rust(_: &[&str]) -> Result<()> {
    install::debian(packages::BUILD)?;
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !cargo().args([subcommand, "--version"]).output()?.status.success() && on_path("rustup")
        {
            command("rustup").args(["component", "add", component]).run()?;
        }
    }
    let formatted = cargo().args(["fmt", "--all", "--check"]).run();
    let clippy = ["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"];
    cargo().args(clippy).run().and(formatted)
}
