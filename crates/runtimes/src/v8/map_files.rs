//! Finding a script's source map, in its `sourceMappingURL` comment or in the process's files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use percent_encoding::percent_decode_str;
use unspool_binary::Root;

use super::heap::Text;
use super::source_map::{SourceMap, locate};
use crate::side_files::read;

/// How many segments all the maps of a process may have. Each takes 24 bytes, and so much of
/// their names and paths counts as one too.
const MAX_SEGMENTS: usize = 4 << 20;

/// The source maps of one process. Clones share its bound.
#[derive(Clone)]
pub struct Maps {
    /// `None` is unspool's own view.
    root: Option<Arc<Root>>,
    in_use: Arc<Mutex<Vec<Weak<SourceMap>>>>,
}

impl Maps {
    pub fn new(root: Option<Arc<Root>>) -> Self {
        Self { root, in_use: Arc::default() }
    }

    /// The map of the script at `path`. Many packages name one that they do not ship, so a map that
    /// is missing gets no warning.
    pub fn load(&self, url: &str, path: &Path, text: &Text) -> Option<Arc<SourceMap>> {
        let mut in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|map| map.strong_count() > 0);
        let used = in_use.iter().filter_map(Weak::upgrade).map(|map| map.size());
        let room = MAX_SEGMENTS.saturating_sub(used.sum());
        let (found, file) = match url.strip_prefix("data:") {
            Some(data) => (inline(data), path.to_owned()),
            None => {
                let file = PathBuf::from(locate(folder(path), "", url));
                (on_disk(&file, path, text, self.root.as_deref()), file)
            }
        };
        let parse = |bytes: Vec<u8>| {
            SourceMap::parse(&bytes, folder(&file), room).map_err(io::Error::other)
        };
        match found.and_then(parse).map(Arc::new) {
            Ok(map) => {
                in_use.push(Arc::downgrade(&map));
                return Some(map);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                let path = path.display().to_string();
                tracing::warn!("{}: its source map is not used: {error}", path.escape_debug());
            }
        }
        None
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn inline(data: &str) -> io::Result<Vec<u8>> {
    let (kind, data) = data.split_once(',').unwrap_or_default();
    let data: Vec<u8> = percent_decode_str(data.trim_end_matches('=')).collect();
    match kind.ends_with(";base64") {
        true => STANDARD_NO_PAD.decode(data).map_err(io::Error::other),
        false => Ok(data),
    }
}

fn on_disk(map: &Path, script: &Path, text: &Text, root: Option<&Root>) -> io::Result<Vec<u8>> {
    if !map.is_absolute() || !script.is_absolute() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let bytes = read(map, root)?;
    // A build that is newer than the process would give wrong lines.
    let (saved, running) = (read(script, root)?, text.to_utf8());
    let mark = '\u{feff}';
    if String::from_utf8_lossy(&saved).trim_start_matches(mark) != running.trim_start_matches(mark)
    {
        return Err(io::Error::other("the file is no longer the script that is running"));
    }
    Ok(bytes)
}
