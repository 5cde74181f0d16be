//! The flags that say where programs, libraries and their debug files are.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use unspool_binary::{DebugSearch, Root};

/// `--sysroot` and `--debug-dir`.
#[derive(Args)]
pub struct DebugArgs {
    /// A copy of the file system that the program ran in, such as another machine's
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    sysroot: Option<PathBuf>,

    /// Another folder to look in for debug files and unstripped builds; may be repeated
    #[arg(long = "debug-dir", value_name = "DIR", value_hint = ValueHint::DirPath)]
    debug_dirs: Vec<PathBuf>,
}

impl DebugArgs {
    /// The folders named, which must exist, then the standard ones, then `DEBUGINFOD_URLS`.
    pub fn search(&self) -> Result<DebugSearch> {
        let open = |flag: &str, folder: &PathBuf| {
            Root::new(folder).with_context(|| format!("cannot use {flag} {}", folder.display()))
        };
        for folder in &self.debug_dirs {
            open("--debug-dir", folder)?;
        }
        let sysroot = self.sysroot.as_ref().map(|folder| open("--sysroot", folder)).transpose()?;
        let (sysroot, debug_dirs) = (sysroot.map(Arc::new), self.debug_dirs.clone());
        Ok(DebugSearch { debug_dirs, sysroot, ..DebugSearch::from_environment() })
    }
}
