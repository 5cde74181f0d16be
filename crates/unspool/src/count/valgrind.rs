//! unspool under the name `valgrind`: the command line of `valgrind --tool=callgrind`.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use unspool_binary::DebugSearch;
use unspool_count::Error;

use super::flags::Flags;
use super::table;

/// Whether this process was started by that name, through a link or as a copy.
pub fn is_asked_for() -> bool {
    let started_as = std::env::args_os().next().map(Into::into);
    let mut paths = started_as.into_iter().chain(std::env::current_exe());
    paths.any(|path| path.file_name().is_some_and(|name| name == "valgrind"))
}

/// Returns only if there is no command to run, or if it cannot be started.
pub fn run() -> Result<ExitCode> {
    let mut command = std::env::args_os().skip(1).peekable();
    let is_option = |word: &OsString| word.as_bytes().starts_with(b"-") && word != "--";
    let given = Vec::from_iter(std::iter::from_fn(|| command.next_if(is_option)));
    command.next_if(|word| word == "--");
    let command = Vec::from_iter(command);

    let (mut flags, mut has_tool) = (Flags::for_valgrind(), false);
    let options = [standing_options(&given), given].concat();
    let is_given = |names: &[&str]| options.iter().any(|word| names.iter().any(|it| word == it));
    // The tool comes first, since another tool's options would only be unknown.
    if let Some(tool) = options.iter().rev().find_map(|it| it.as_bytes().strip_prefix(b"--tool=")) {
        flags.apply("tool", OsStr::from_bytes(tool))?;
        has_tool = true;
    }
    if is_given(&["--version"]) {
        let (own, core) = (env!("CARGO_PKG_VERSION"), unspool_count::core_version()?);
        return print(&format!("unspool {own}, in place of Callgrind, on the core of {core}\n"));
    }
    if is_given(&["-h", "--help", "--help-debug"]) {
        return print(&help());
    }
    ensure!(!command.is_empty(), "name a program to run\nSee `valgrind --help`.");
    ensure!(
        has_tool,
        "without --tool, Valgrind runs Memcheck, and unspool stands in for Callgrind alone\n\
         Pass --tool=callgrind, or run Valgrind itself."
    );
    options.iter().try_for_each(|option| take(&mut flags, option))?;
    match unspool_count::stand_in(flags.open(DebugSearch::from_environment())?, &command)? {}
}

/// Valgrind's status for a command that it does not start.
pub fn failure(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(match error.downcast_ref() {
        Some(Error::Command(_, cause)) if cause.kind() == ErrorKind::NotFound => 127,
        Some(Error::Command(..)) => 126,
        _ => 1,
    })
}

fn take(flags: &mut Flags, option: &OsStr) -> Result<()> {
    let bytes = option.as_bytes();
    let (name, value) =
        bytes.split_at(bytes.iter().position(|&b| b == b'=').unwrap_or(bytes.len()));
    let (name, value) = (&*String::from_utf8_lossy(name), value.get(1..).map(OsStr::from_bytes));
    // `--TOOL:OPTION` is meant for that tool alone.
    let long =
        name.strip_prefix("--").map(|long| long.split_once(':').unwrap_or(("callgrind", long)));
    match (name, long, value) {
        ("-q" | "--quiet", _, None) => flags.verbosity -= 1,
        ("-v" | "--verbose", _, None) => flags.verbosity += 1,
        ("-s", _, None) | ("--tool", _, Some(_)) => {}
        (_, Some(("callgrind", name)), Some(value)) => flags.apply(name, value)?,
        (_, Some(("callgrind", name)), None) if table::action(name).is_some() => {
            bail!("--{name} needs a value, as in --{name}=VALUE")
        }
        (_, Some(("callgrind", _)) | None, _) => bail!("unknown option {}", option.display()),
        (_, Some(_), _) => {}
    }
    Ok(())
}

/// The options in `~/.valgrindrc`, `VALGRIND_OPTS` and `./.valgrindrc`, which come before those given.
fn standing_options(given: &[OsString]) -> Vec<OsString> {
    let only = given.iter().rev().find_map(|it| it.to_str()?.strip_prefix("--command-line-only="));
    if only == Some("yes") {
        return Vec::new();
    }
    let home = std::env::home_dir();
    let here = std::env::current_dir().ok().filter(|here| Some(here) != home.as_ref());
    let [home, here] = [home, here].map(|folder| read_own(&folder?.join(".valgrindrc")));
    let variable = std::env::var_os("VALGRIND_OPTS").map(OsString::into_encoded_bytes);
    let texts = Vec::from_iter([home, variable, here].into_iter().flatten());
    let words = texts.iter().flat_map(|text| text.split(u8::is_ascii_whitespace));
    words.filter(|word| !word.is_empty()).map(|word| OsStr::from_bytes(word).into()).collect()
}

/// Like Valgrind, this passes over a file that another user could have written.
fn read_own(path: &Path) -> Option<Vec<u8>> {
    let (about, user) = (path.metadata().ok()?, rustix::process::geteuid().as_raw());
    if !about.is_file() || about.uid() != user || about.mode() & libc::S_IWOTH != 0 {
        tracing::warn!(
            "{} is not read, since it is not a file that only you can change",
            path.display()
        );
        return None;
    }
    let text = std::fs::read(path).ok()?;
    Some(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).into())
}

fn help() -> String {
    let mut text = "usage: valgrind --tool=callgrind [OPTIONS] PROGRAM [ARGUMENTS]\n\n\
         This is unspool, which counts in place of Callgrind. It has none of Valgrind's other tools.\n"
        .to_owned();
    for (heading, rows) in table::SHOWN {
        text += &format!("\n{heading}:\n");
        for (name, value, help, _) in *rows {
            text += &format!("  --{name}={value}\n      {help}\n");
        }
    }
    text + "  -q\n      Leave headings and totals out of the log\n"
}

fn print(text: &str) -> Result<ExitCode> {
    crate::stdout::print(|out| out.write_all(text.as_bytes()))?;
    Ok(ExitCode::SUCCESS)
}
