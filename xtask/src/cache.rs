//! Downloads and builds that every checkout on the machine shares.

#[path = "../../crates/testkit/src/cache.rs"]
mod location;

use std::fs::{self, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use self::location::dev_cache;
use crate::shell::announce;

/// Takes the lock called `name`, which is held until the file is dropped.
pub fn lock(name: &str) -> Result<File> {
    let folder = dev_cache().join("locks");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let file = File::create(folder.join(name))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            eprintln!("waiting for another xtask to finish with {name}");
            file.lock()?;
        }
        other => other?,
    }
    Ok(file)
}

/// The folder called `name`, which `make` creates unless it was last made from the same `recipe`.
///
/// The recipe is written last, so a folder that was left half made is made again.
pub fn folder(name: &str, recipe: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = dev_cache().join(name);
    let stamp = folder.join(".recipe");
    let is_made = || fs::read_to_string(&stamp).is_ok_and(|made| made == recipe);
    if is_made() {
        return Ok(folder);
    }
    let _lock = lock(name)?;
    if !is_made() {
        announce(&format!("making {}", folder.display()));
        if folder.exists() {
            let _ = fs::remove_file(&stamp);
            fs::remove_dir_all(&folder)?;
        }
        make(&folder).with_context(|| format!("cannot make {name}"))?;
        fs::write(&stamp, recipe)?;
    }
    Ok(folder)
}

/// Like [`folder`], with a folder for each recipe, so that checkouts that differ do not fight.
pub fn version(
    name: &str,
    recipe: &str,
    make: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    folder(&format!("{name}-{:08x}", hasher.finish() >> 32), recipe, make)
}
