//! `cargo xtask lint`: each language's formatter and linter, on all of its files.

use anyhow::{Result, ensure};

use crate::cargo::{cargo, target_dir};
use crate::shell::{Run, announce, checkout, command, on_path};
use crate::{install, packages};

/// Checks files, whose paths start at the top of the checkout.
type Linter = fn(&[&str]) -> Result<()>;

/// Each language, the patterns of its files, and its linter, which runs if there are any.
/// The tests compile C# with its warnings as errors.
const LANGUAGES: &[(&str, &[&str], Linter)] = &[
    ("C and C++", &["*.c", "*.h", "*.cc", "*.cpp", "*.cu"], c),
    ("Go", &["*.go"], go),
    ("Java", &["*.java"], java),
    ("JavaScript, CSS and HTML", &["*.js", "*.css", "*.html"], crate::viewer::lint),
    ("Lua", &["*.lua"], lua),
    ("Perl", &["*.pl", "*.pm"], perl),
    ("PHP", &["*.php"], php),
    ("Python", &["*.py"], python),
    ("Ruby", &["*.rb"], ruby),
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
    // These import modules that only the lab fetches.
    folders.retain(|folder| !folder.starts_with("xtask/lab/"));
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

/// A workload loads a native library on purpose, which is a restricted call.
fn java(files: &[&str]) -> Result<()> {
    let javac = install::environment("jdk-25")?.join("bin/javac");
    files.iter().try_for_each(|file| {
        let options = ["-Xlint:all,-restricted", "-Werror", "-d"];
        command(&javac).args(options).arg(target_dir().join("lint")).arg(file).run()
    })
}

/// The workloads use odd constructs on purpose. Perl::Critic takes a signature for a prototype,
/// and reads only names in ASCII.
fn perl(files: &[&str]) -> Result<()> {
    install::debian(&["libperl-critic-perl"])?;
    let allowed = "StringyEval|SleepViaSelect|OneArgBless|BarewordFileHandles|SubroutinePrototypes";
    let script = format!(r"tr -c '\0-\177' x <$0 | perlcritic --quiet --exclude '{allowed}'");
    files.iter().try_for_each(|file| command("sh").args(["-c", &script, file]).run())
}

/// Only mistakes are checked, since a workload's layout is part of what it tests.
fn php(files: &[&str]) -> Result<()> {
    install::debian(&["php-codesniffer"])?;
    let sniffs = "--sniffs=Generic.PHP.Syntax,Generic.PHP.DeprecatedFunctions,\
                  Generic.CodeAnalysis.JumbledIncrementer,Generic.CodeAnalysis.UnconditionalIfStatement";
    command("phpcs").args(["-q", "--standard=Generic", sniffs]).args(files).run()
}

fn ruby(files: &[&str]) -> Result<()> {
    install::debian(&["rubocop"])?;
    command("rubocop").args(["--lint", "--cache", "false", "--format", "emacs"]).args(files).run()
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
