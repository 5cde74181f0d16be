//! Reading source files, whose paths a profiled program has chosen.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use rustix::fs::Access;
use unspool_binary::Root;

const MAX_BYTES: u64 = 16 << 20;
const MAX_LINE_CHARACTERS: usize = 500;
const TAB_WIDTH: usize = 4;

pub struct SourceFile {
    /// Where it was read: in a folder of moved files, or else at its own path.
    pub place: PathBuf,
    pub lines: Vec<String>,
    pub md5: [u8; 16],
    /// `None` if it was found in another place than its own, where it is most likely a fresh copy.
    pub modified: Option<SystemTime>,
}

pub struct SourceFiles<'a> {
    folders: &'a [PathBuf],
    sysroot: Option<&'a Root>,
    recorded: Option<SystemTime>,
    known: FxHashMap<String, Result<Rc<SourceFile>, String>>,
}

impl<'a> SourceFiles<'a> {
    pub fn new(
        folders: &'a [PathBuf],
        sysroot: Option<&'a Root>,
        recorded: Option<SystemTime>,
    ) -> Self {
        Self { folders, sysroot, recorded, known: FxHashMap::default() }
    }

    /// The file, or a sentence that says why not.
    pub fn get(&mut self, path: &str) -> Result<Rc<SourceFile>, String> {
        if !self.known.contains_key(path) {
            let file =
                self.find(Path::new(path)).map(Rc::new).map_err(|error| match error.kind() {
                    ErrorKind::NotFound if self.sysroot.is_some() => format!(
                        "{path} is missing below --sysroot. --source-dir names a folder to look in."
                    ),
                    ErrorKind::NotFound => {
                        format!("{path} is missing. --source-dir names a folder to look in.")
                    }
                    _ => format!("{path} cannot be read: {error}."),
                });
            self.known.insert(path.to_owned(), file);
        }
        self.known[path].clone()
    }

    fn find(&self, path: &Path) -> io::Result<SourceFile> {
        // `/ci/app/src/main.c` may be `ci/app/src/main.c` in a folder, or `app/src/main.c`, and so on.
        let names = plain_names(path);
        let moved = |skipped: usize| {
            let ending = PathBuf::from_iter(&names[skipped..]);
            let mut places = self.folders.iter().map(|folder| folder.join(&ending));
            places.find_map(|place| Some((open(&place).ok()?, place)))
        };
        let copy = |(file, place)| Ok(SourceFile { modified: None, ..read(file, place)? });
        let bare = names.len().saturating_sub(1);
        if let Some(found) = (0..bare).find_map(moved) {
            return copy(found);
        }
        // Many files share a bare name, so that counts only if the file itself will not do.
        let own = match self.sysroot {
            Some(root) => root.open(path).and_then(|file| read(file, path.into())),
            None => open(path).and_then(|file| read(file, path.into())),
        };
        let has_changed = |own: &SourceFile| {
            own.modified.zip(self.recorded).is_some_and(|(modified, recorded)| modified > recorded)
        };
        if (bare == 0 || own.as_ref().map_or(true, has_changed))
            && let Some(found) = moved(bare)
        {
            return copy(found);
        }
        own.map(|own| SourceFile {
            modified: own.modified.filter(|_| self.sysroot.is_none()),
            ..own
        })
    }
}

/// The names in `path` that its `..` leave, which cannot lead out of a folder.
fn plain_names(path: &Path) -> Vec<&OsStr> {
    let mut names = Vec::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => names.push(name),
            Component::ParentDir => _ = names.pop(),
            _ => {}
        }
    }
    names
}

fn open(path: &Path) -> io::Result<File> {
    // This goes by the real user, whatever capabilities unspool's executable has been given.
    rustix::fs::access(path, Access::READ_OK)?;
    Root::open_own(path)
}

fn read(file: File, place: PathBuf) -> io::Result<SourceFile> {
    let found = file.metadata()?;
    if found.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is over {} MiB", MAX_BYTES >> 20)));
    }
    // The files in /proc have no size, and so give nothing.
    let mut bytes = Vec::new();
    file.take(found.len()).read_to_end(&mut bytes)?;
    if bytes.is_empty() || bytes.contains(&0) {
        return Err(io::Error::other("it holds no text"));
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.trim_start_matches('\u{feff}').lines().map(tidy).collect();
    Ok(SourceFile { place, lines, md5: md5::compute(&bytes).0, modified: found.modified().ok() })
}

/// A line with spaces for its tabs, and of bounded length.
fn tidy(line: &str) -> String {
    let (mut tidy, mut width) = (String::new(), 0);
    for character in line.trim_end().chars() {
        if width >= MAX_LINE_CHARACTERS {
            return tidy + "…";
        }
        let (shown, count) =
            if character == '\t' { (' ', TAB_WIDTH - width % TAB_WIDTH) } else { (character, 1) };
        tidy.extend(std::iter::repeat_n(shown, count));
        width += count;
    }
    tidy
}
