//! Files that a process does not map, but that describe its code, such as source maps.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use unspool_binary::Root;
use unspool_binary::patience::{self, Place};

pub const MAX_BYTES: u64 = 64 << 20;

pub fn too_large() -> io::Error {
    io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20))
}

/// The whole file at `path` below `root`. `None` is unspool's own view.
pub fn read(path: &Path, root: Option<&Root>) -> io::Result<Vec<u8>> {
    let file = root.map_or_else(|| Root::open_own(path), |root| root.open(path))?;
    let about = file.metadata()?;
    if about.len() > MAX_BYTES {
        return Err(too_large());
    }
    let device = ((about.dev() >> 32) as u32, about.dev() as u32);
    patience::within(
        Place::inode(device, about.ino()),
        || path.to_owned(),
        move || {
            let mut bytes = Vec::with_capacity(about.len() as usize);
            file.take(about.len()).read_to_end(&mut bytes).map(|_| bytes)
        },
    )
}
