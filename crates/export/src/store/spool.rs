//! The spool's layout: `v1/SERVER/unspool-TIME.pb.gz`, where each file is a whole pprof profile.
//!
//! Another layout gets another version's folder, so no release reads what it does not know.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use super::folder::{Folder, Owner};

const VERSION: &str = "v1";
const PRIVATE: u32 = 0o700;
/// An agent that was just killed holds its lock until the kernel has unloaded its programs.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// How long the profiles for a server that no agent names are kept.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// The folder called `server`, which only this user can read.
pub fn claim(spool: &Path, server: &str) -> io::Result<Folder> {
    Owner::of(spool).does(|| claim_privately(spool, server))
}

fn claim_privately(spool: &Path, server: &str) -> io::Result<Folder> {
    let folder = Folder::claim(&spool.join(VERSION).join(server), PRIVATE, PATIENCE)?;
    let found = fs::symlink_metadata(&folder.path)?;
    if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("it is a link, or belongs to another user"));
    }
    if found.mode() & 0o077 != 0 {
        fs::set_permissions(&folder.path, Permissions::from_mode(PRIVATE))?;
    }
    Ok(folder)
}

/// Reports the folders that no agent is using, and clears away those abandoned long ago.
pub fn sweep(spool: &Path) {
    for entry in fs::read_dir(spool.join(VERSION)).into_iter().flatten().flatten() {
        let Some(found) = entry.metadata().ok().filter(fs::Metadata::is_dir) else { continue };
        let Ok(folder) = Folder::claim(&entry.path(), PRIVATE, Duration::ZERO) else { continue };
        let files = folder.list().unwrap_or_default();
        let (path, count) = (folder.path.display(), files.len());
        let age = found.modified().ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > ABANDONED_AFTER) {
            files.iter().for_each(|(name, _)| drop(folder.remove(name)));
            let _ = Owner::of(spool).does(|| fs::remove_dir(&folder.path));
            if count > 0 {
                tracing::warn!("dropped the {count} profiles in {path}, unclaimed for a week");
            }
        } else if count > 0 {
            tracing::warn!("{count} profiles in {path} wait for a server that was not given");
        }
    }
}
