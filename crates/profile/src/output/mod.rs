//! Where a profile goes: a name as the user gave it, and the format that it implies.

mod destination;
mod pattern;
mod rescue;

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

pub use destination::Destination;
pub use pattern::FileName;

use crate::{Format, Profile};

/// Why an output cannot be written.
#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    /// The name does not tell the format.
    #[error(
        "cannot tell a format from the name {0:?}\n\
         End it in .html, .svg, .folded, .pb.gz or .json, start it with callgrind.out, or pass --format."
    )]
    UnknownFormat(PathBuf),
    /// A `%` in the name cannot be expanded.
    #[error("cannot expand the name {0:?}: {1}")]
    Pattern(PathBuf, String),
    /// A binary format would go to a terminal.
    #[error(
        "pprof is binary, and standard output is a terminal\nRedirect it, or name a file with -o."
    )]
    Terminal,
    /// The file cannot be made.
    #[error("cannot write {0:?}: {1}")]
    Io(PathBuf, io::Error),
    /// Standard output takes no more.
    #[error("cannot write to standard output: {0}")]
    Stdout(io::Error),
    /// It was saved elsewhere.
    #[error("{0}\nIt was saved as {1} instead.")]
    Rescued(Box<Self>, PathBuf),
    /// It could not be saved elsewhere either.
    #[error("{0}\nIt could not be saved in a temporary folder or in your home either.")]
    Lost(Box<Self>),
}

impl OutputError {
    fn is_broken_pipe(&self) -> bool {
        matches!(self, Self::Io(_, error) | Self::Stdout(error) if error.kind() == ErrorKind::BrokenPipe)
    }
}

/// One `-o`, checked before any work is done.
#[derive(Clone, Debug)]
pub struct Output {
    pattern: FileName,
    format: Format,
    gzip: bool,
    keep_old: bool,
    appends: bool,
    is_irreplaceable: bool,
}

impl Output {
    /// Checks that `name` can be written. It may be `-`, and may hold `%p`, `%q{VARIABLE}` and `%%`.
    /// Without `format`, the name picks one, and a pipe or a device gets folded stacks.
    pub fn new(name: impl AsRef<Path>, format: Option<Format>) -> Result<Self, OutputError> {
        let name = name.as_ref();
        let pattern = FileName::parse(name)?;
        let path = pattern.expand(std::process::id());
        let destination = Destination::of(&path)?;
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let format = (format.or_else(|| Format::of_file_name(&file_name)))
            .or(destination.is_stream().then_some(Format::Folded))
            .ok_or_else(|| OutputError::UnknownFormat(name.into()))?;
        if format == Format::Pprof && destination.is_stdout() && io::stdout().is_terminal() {
            return Err(OutputError::Terminal);
        }
        destination.check()?;
        let gzip = format != Format::Pprof && file_name.to_ascii_lowercase().ends_with(".gz");
        Ok(Self { pattern, format, gzip, keep_old: false, appends: false, is_irreplaceable: false })
    }

    /// Keeps the file that this replaces: `unspool.html` becomes `unspool.old.html`.
    pub fn keeping_old(self) -> Self {
        Self { keep_old: true, ..self }
    }

    /// Saves the contents elsewhere if they cannot be written, since they cannot be had again.
    pub fn irreplaceable(self) -> Self {
        Self { is_irreplaceable: true, ..self }
    }

    /// Adds to the file, which an earlier write has begun.
    pub fn appending(self) -> Self {
        Self { appends: true, ..self }
    }

    /// See [`FileName::in_environment`].
    pub fn in_environment(&self, environment: &[u8]) -> Self {
        Self { pattern: self.pattern.in_environment(environment), ..*self }
    }

    /// The output for one part of several: the name with `ending`, or the same stream for all.
    pub fn part(&self, ending: &str, pid: u32) -> Self {
        if ending.is_empty()
            || Destination::of(&self.path(pid)).is_ok_and(|whole| whole.is_stream())
        {
            return self.clone();
        }
        Self { pattern: self.pattern.followed_by(ending), gzip: false, ..*self }
    }

    /// The format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Whether the name holds `%p`, so that each process can have a file of its own.
    pub fn is_per_process(&self) -> bool {
        self.pattern.has_pid()
    }

    /// The name, with `pid` for `%p`.
    pub fn path(&self, pid: u32) -> PathBuf {
        self.pattern.expand(pid)
    }

    /// Writes `profile`, with `metric` as for [`Format::write`].
    pub fn write(&self, profile: &Profile, metric: usize, pid: u32) -> Result<(), OutputError> {
        self.write_with(pid, |out| self.format.write(profile, metric, out))
    }

    /// Writes whatever `contents` does. If that fails, the old file stays as it was.
    pub fn write_with(
        &self,
        pid: u32,
        mut contents: impl FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), OutputError> {
        let mut contents = |out: &mut dyn Write| match self.gzip {
            true => compressed(out, &mut contents),
            false => contents(out),
        };
        let path = self.path(pid);
        let written = Destination::of(&path).and_then(|mut destination| {
            destination.keep_old = self.keep_old;
            if self.appends {
                destination.append();
            }
            destination.write_all(&mut contents)
        });
        let Err(mut error) = written else { return Ok(()) };
        // A reader that has gone, such as `head`, may have seen enough. So that is no failure.
        let is_failure = !error.is_broken_pipe();
        if self.is_irreplaceable {
            error = error.rescue(self.spare_name(&path), contents);
            if !is_failure {
                tracing::warn!("{}", error.to_string().replace('\n', ". "));
            }
        }
        if is_failure { Err(error) } else { Ok(()) }
    }

    /// The name for a copy of `path` in another folder. It tells the format.
    fn spare_name(&self, path: &Path) -> OsString {
        let own = path.file_name().unwrap_or_default();
        if Format::of_file_name(&own.to_string_lossy()) == Some(self.format) {
            return own.into();
        }
        let ending = match self.format {
            Format::Pprof => "pb.gz",
            Format::Firefox => "json",
            format => format.name(),
        };
        let stem = if own == "-" { "unspool".into() } else { own.to_string_lossy() };
        format!("{stem}.{ending}{}", if self.gzip { ".gz" } else { "" }).into()
    }
}

fn compressed(
    out: &mut dyn Write,
    contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut gzip = io::BufWriter::new(GzEncoder::new(out, Compression::default()));
    contents(&mut gzip)?;
    gzip.into_inner().map_err(io::IntoInnerError::into_error)?.finish().map(drop)
}
