//! A folder of pprof files that one agent has to itself. Other files in it are never touched.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// A file is written under this name, and then renamed.
const DRAFT: &str = ".unspool-draft";
/// A name, with a zero for each digit. It gives the interval's start in UTC, so names sort by age.
const PATTERN: &str = "unspool-00000000T000000.000Z.pb.gz";

/// With whose rights a folder is used under `sudo`.
#[derive(Clone, Copy)]
pub enum Owner {
    Caller,
    /// For a folder in root's home, where `sudo` puts the default spool.
    Root,
}

impl Owner {
    pub fn of(path: &Path) -> Self {
        if unspool_caller::is_in_roots_home(path) { Self::Root } else { Self::Caller }
    }

    pub fn does<T>(self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        match self {
            Self::Caller => unspool_caller::as_caller(work),
            Self::Root => work(),
        }
    }
}

pub struct Folder {
    pub path: PathBuf,
    owner: Owner,
    /// The permissions of the folder. Its files have these without the right to execute.
    mode: u32,
    /// The kernel lets go of it when the agent ends, however it ends.
    _lock: File,
}

impl Folder {
    /// Makes the folder if need be. Fails with `ResourceBusy` if another agent has it for longer
    /// than `patience`.
    pub fn claim(path: &Path, mode: u32, patience: Duration) -> io::Result<Self> {
        let make = || DirBuilder::new().recursive(true).mode(mode).create(path);
        let (owner, since) = (Owner::of(path), Instant::now());
        let lock = owner.does(|| make().and_then(|()| File::open(path)))?;
        // Some network file systems have no locks, and serve without them.
        while let Err(TryLockError::WouldBlock) = lock.try_lock() {
            if since.elapsed() >= patience {
                return Err(io::Error::new(ErrorKind::ResourceBusy, "another agent is using it"));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(Self { path: path.to_owned(), owner, mode, _lock: lock })
    }

    /// Fails if no file could ever be written. A full disk may pass, so it is no failure.
    pub fn check(&self) -> io::Result<()> {
        match self.owner.does(|| self.draft()) {
            Ok(_) => self.remove(DRAFT),
            Err(e) if matches!(e.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// The names and sizes of its profiles, oldest first.
    pub fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in self.owner.does(|| fs::read_dir(&self.path))? {
            let entry = entry?;
            if let Some(name) = entry.file_name().into_string().ok().filter(|name| is_name(name))
                && let Some(found) = entry.metadata().ok().filter(fs::Metadata::is_file)
            {
                files.push((name, found.len()));
            }
        }
        files.sort();
        Ok(files)
    }

    /// Writes a file whole or not at all, so that it outlasts a power cut.
    pub fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        self.owner.does(|| {
            let (draft, mut file) = self.draft()?;
            let written = file.write_all(contents).and_then(|()| file.sync_all());
            (written.and_then(|()| fs::rename(&draft, self.path.join(name))))
                .inspect_err(|_| drop(fs::remove_file(&draft)))?;
            // The file is in place, so it must not be written again where a folder cannot be synced.
            let _ = File::open(&self.path).and_then(|folder| folder.sync_all());
            Ok(())
        })
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.owner.does(|| fs::read(self.path.join(name)))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.owner.does(|| fs::remove_file(self.path.join(name)))
    }

    fn draft(&self) -> io::Result<(PathBuf, File)> {
        // Someone may have cleared it away.
        DirBuilder::new().recursive(true).mode(self.mode).create(&self.path)?;
        let path = self.path.join(DRAFT);
        let _ = fs::remove_file(&path);
        let file =
            File::options().write(true).create_new(true).mode(self.mode & 0o666).open(&path)?;
        Ok((path, file))
    }
}

/// The name of the profile that begins at `start`.
pub fn name_at(start: SystemTime) -> String {
    let time = humantime::format_rfc3339_millis(start).to_string().replace(['-', ':'], "");
    format!("unspool-{time}.pb.gz")
}

fn is_name(name: &str) -> bool {
    name.replace(|character: char| character.is_ascii_digit(), "0") == PATTERN
}
