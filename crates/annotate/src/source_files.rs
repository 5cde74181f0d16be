//! Reading source files, whose paths a profiled program has chosen.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use rustix::fs::Access;
use unspool_binary::Root;

const MAX_BYTES: u64 = 16 << 20;
const MAX_LINE_CHARACTERS: usize = 500;
const TAB_WIDTH: usize = 4;

pub struct SourceFile {
    pub lines: Vec<String>,
    pub md5: [u8; 16],
    /// `None` if it was found in another place than its own, where it is most likely a fresh copy.
    pub modified: Option<SystemTime>,
}

pub struct SourceFiles<'a> {
    folders: &'a [PathBuf],
    sysroot: Option<&'a Root>,
    known: FxHashMap<String, Result<Rc<SourceFile>, String>>,
}

impl<'a> SourceFiles<'a> {
    pub fn new(folders: &'a [PathBuf], sysroot: Option<&'a Root>) -> Self {
        Self { folders, sysroot, known: FxHashMap::default() }
    }

    /// The file, or a sentence that says why not.
    pub fn get(&mut self, path: &str) -> Result<Rc<SourceFile>, String> {
        if !self.known.contains_key(path) {
            let file =
                self.find(Path::new(path)).map(Rc::new).map_err(|error| match error.kind() {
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
        let parts = Vec::from_iter(path.strip_prefix("/").unwrap_or(path).components());
        let endings = (0..parts.len()).map(|skipped| PathBuf::from_iter(&parts[skipped..]));
        let mut moved =
            endings.flat_map(|ending| self.folders.iter().map(move |it| it.join(&ending)));
        let in_sysroot = || self.sysroot?.open(path).ok();
        match moved.find_map(|path| open(&path).ok()).or_else(in_sysroot) {
            Some(file) => Ok(SourceFile { modified: None, ..read(file)? }),
            None => read(open(path)?),
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    // This goes by the real user, whatever capabilities unspool's executable has been given.
    rustix::fs::access(path, Access::READ_OK)?;
    Root::open_own(path)
}

fn read(file: File) -> io::Result<SourceFile> {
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
    Ok(SourceFile { lines, md5: md5::compute(&bytes).0, modified: found.modified().ok() })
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
