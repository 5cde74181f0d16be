//! Writing a file whole or not at all, and a stream in place, with the caller's rights.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, OFlags};
use tempfile::NamedTempFile;
use unspool_caller::as_caller;

use super::OutputError;

/// As many links as the kernel follows.
const MAX_LINKS: usize = 40;
const DRAFT_PREFIX: &str = ".unspool-";

/// A place to write to.
#[derive(Debug)]
pub struct Destination {
    name: PathBuf,
    target: Target,
    pub(super) keep_old: bool,
}

#[derive(Debug, PartialEq)]
enum Target {
    Stdout,
    /// It is not opened again by its name, which under `sudo` only root may do.
    Stderr,
    /// A pipe, a device or an open descriptor, which cannot be replaced.
    Stream,
    /// A regular file, after following links. It need not exist.
    File(PathBuf),
}

impl Destination {
    /// Finds out what `name` is. `-` is standard output.
    pub fn of(name: &Path) -> Result<Self, OutputError> {
        let target = match name.to_str() {
            Some("-" | "/dev/stdout" | "/dev/fd/1" | "/proc/self/fd/1") => Ok(Target::Stdout),
            Some("/dev/stderr" | "/dev/fd/2" | "/proc/self/fd/2") => Ok(Target::Stderr),
            _ => as_caller(|| resolve(name)),
        };
        let target = target.map_err(|error| OutputError::Io(name.into(), error))?;
        Ok(Self { name: name.into(), target, keep_old: false })
    }

    /// Whether this is standard output.
    pub fn is_stdout(&self) -> bool {
        self.target == Target::Stdout
    }

    /// Whether this is anything but a regular file.
    pub fn is_stream(&self) -> bool {
        !matches!(self.target, Target::File(_))
    }

    /// Makes writes add to a regular file, as they do to a stream.
    pub(super) fn append(&mut self) {
        if !self.is_stream() {
            self.target = Target::Stream;
        }
    }

    /// Fails if writing would. It leaves no trace, and opens no pipe, whose reader would see an end.
    pub fn check(&self) -> Result<(), OutputError> {
        let writable = |path: &Path| {
            rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)
                .map_err(io::Error::from)
        };
        let result = match &self.target {
            Target::Stdout | Target::Stderr => Ok(()),
            Target::Stream => as_caller(|| writable(&self.name)),
            Target::File(path) => as_caller(|| {
                if path.exists() {
                    writable(path)?;
                }
                temporary(path).map(drop)
            }),
        };
        result.map_err(|error| self.failure(error))
    }

    /// Writes whatever `contents` does. A reader that has gone, such as `head`, is no error.
    pub fn write(
        &self,
        contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), OutputError> {
        self.write_all(contents).or_else(|error| error.is_broken_pipe().then_some(()).ok_or(error))
    }

    pub(super) fn write_all(
        &self,
        contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), OutputError> {
        let result = match &self.target {
            Target::Stdout => buffered(io::stdout().lock(), contents),
            Target::Stderr => buffered(io::stderr().lock(), contents),
            Target::Stream => as_caller(|| File::options().append(true).open(&self.name))
                .and_then(|out| buffered(out, contents)),
            Target::File(path) => as_caller(|| self.replace(path, contents)),
        };
        result.map_err(|error| self.failure(error))
    }

    fn failure(&self, error: io::Error) -> OutputError {
        match self.target {
            Target::Stdout => OutputError::Stdout(error),
            _ => OutputError::Io(self.name.clone(), error),
        }
    }

    fn replace(
        &self,
        path: &Path,
        contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let file = draft(path, contents)?;
        let old = fs::metadata(path).ok();
        // Some file systems have no modes, and the profile matters more.
        if let Some(old) = &old {
            let _ = file.as_file().set_permissions(old.permissions());
        }
        if self.keep_old && old.is_some() {
            fs::rename(path, old_name(path))?;
        }
        match file.persist(path) {
            Ok(_) => Ok(()),
            // A file that is mounted into a container cannot be replaced, only filled.
            Err(failed) if failed.error.kind() == ErrorKind::ResourceBusy => {
                io::copy(&mut failed.file.reopen()?, &mut File::create(path)?).map(drop)
            }
            Err(failed) => Err(failed.error),
        }
    }
}

fn resolve(name: &Path) -> io::Result<Target> {
    let bytes = name.as_os_str().as_bytes();
    match fs::metadata(name) {
        Ok(found) if found.is_dir() => return Err(ErrorKind::IsADirectory.into()),
        Ok(found) if !found.is_file() => return Ok(Target::Stream),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        Err(error) if bytes.is_empty() || bytes.ends_with(b"/") => return Err(error),
        _ => {}
    }
    let mut path = name.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(link) = fs::read_link(&path) else { break };
        // A link in /proc is an open descriptor, such as the pipe of `>(command)`.
        if folder(&path).canonicalize()?.starts_with("/proc") {
            return Ok(Target::Stream);
        }
        path = folder(&path).join(link);
    }
    Ok(Target::File(path))
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A whole file under a temporary name. Where the file system allows, it has no name until it is
/// whole, so that a kill leaves nothing behind.
fn draft(
    beside: &Path,
    contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<NamedTempFile> {
    let fill = |file: &File| buffered(file, contents).and_then(|()| file.sync_data());
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let Ok(mut file) = rustix::fs::open(folder(beside), flags, 0o666.into()).map(File::from) else {
        return temporary(beside).and_then(|named| fill(named.as_file()).map(|()| named));
    };
    fill(&file)?;
    let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
    let link = |name: &Path| {
        rustix::fs::linkat(CWD, &unnamed, CWD, name, AtFlags::SYMLINK_FOLLOW)?;
        file.try_clone()
    };
    tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(folder(beside), link).or_else(|_| {
        let mut named = temporary(beside)?;
        file.rewind()?;
        io::copy(&mut file, &mut named)?;
        named.as_file().sync_data().map(|()| named)
    })
}

fn temporary(beside: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(DRAFT_PREFIX).permissions(Permissions::from_mode(0o666));
    // The error would name the temporary file, which means nothing to the user.
    builder.tempfile_in(folder(beside)).map_err(|error| match error.kind() {
        ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
        kind => kind.into(),
    })
}

fn old_name(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(match name.split_once('.') {
        Some((stem, extensions)) => format!("{stem}.old.{extensions}"),
        None => format!("{name}.old"),
    })
}

fn buffered(
    out: impl Write,
    contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    contents(&mut out)?;
    out.flush()
}
