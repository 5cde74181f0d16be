//! Why counting failed.

use std::io;
use std::path::PathBuf;

use unspool_profile::OutputError;

const HOW_TO_GET_IT: &str = "Run `unspool count-tool`, which builds it and puts it there.";

/// A failure of unspool's own. The program's failures are in its exit status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The second executable is not installed.
    #[error("counting needs {0:?}, which is missing\n{HOW_TO_GET_IT}")]
    NoTool(PathBuf),
    /// The user may not run it.
    #[error("counting needs {0:?}, which you may not run\nUnder sudo, count runs as you too.")]
    ForbiddenTool(PathBuf),
    /// It is from another version of unspool.
    #[error("{0:?} belongs to another version of unspool\n{HOW_TO_GET_IT}")]
    WrongTool(PathBuf),
    /// It cannot be built, since the sources that unspool was built from are gone.
    #[error(
        "unspool was built from {0:?}, which is gone or belongs to another user\n\
         Take unspool-count from a release tarball, or run `cargo xtask count-tool {1}` in a checkout."
    )]
    NoSources(PathBuf, PathBuf),
    /// Its build has failed, and has said why.
    #[error("unspool-count could not be built")]
    Build,
    /// The command is missing, or is not one that Valgrind can run.
    #[error("cannot count {0:?}: {1}")]
    Command(PathBuf, io::Error),
    /// Valgrind ended before the program began, and has said why.
    #[error("Valgrind could not start {0}")]
    NotStarted(String),
    /// Valgrind gave up in the middle.
    #[error(
        "Valgrind gave up, so counts are missing: {0}\nUNSPOOL_LOG=debug shows all that it said."
    )]
    Valgrind(String),
    /// `--only` was refused the right to watch the command.
    #[error("--only needs ptrace, which is refused here: {0}\nCount the program itself instead.")]
    Ptrace(io::Error),
    /// A step failed in the operating system.
    #[error("cannot {0}: {1}")]
    Io(&'static str, io::Error),
    /// Some profiles could not be written.
    #[error("{}", first_few(.0))]
    Output(Vec<OutputError>),
}

/// A build has a file for each of its processes, and they all fail alike.
fn first_few(failures: &[OutputError]) -> String {
    let (shown, rest) = failures.split_at(failures.len().min(3));
    let mut lines: Vec<_> = shown.iter().map(OutputError::to_string).collect();
    if !rest.is_empty() {
        let saved = rest.iter().filter(|it| matches!(it, OutputError::Rescued(..))).count();
        lines.push(format!("{} more files failed, and {saved} of them were saved so.", rest.len()));
    }
    lines.join("\n")
}
