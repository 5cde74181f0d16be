//! The flags that say where programs, libraries and their debug files are.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use unspool_binary::{DebugSearch, Root};

use crate::heading;

/// `--sysroot` and `--debug-dir`.
#[derive(Args)]
#[command(next_help_heading = heading::LOOKUP)]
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

/// `--nvidia-symbols`.
#[derive(Args)]
#[command(next_help_heading = heading::LOOKUP)]
pub struct NvidiaArgs {
    /// Ask NVIDIA's symbol server, or a mirror at URL, for the names in its stripped libraries
    #[arg(long, value_name = "URL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "https://cudatoolkit-symbols.nvidia.com")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    nvidia_symbols: Option<String>,
}

impl NvidiaArgs {
    /// `search`, and then that server if it was asked for.
    pub fn extend(&self, search: DebugSearch) -> DebugSearch {
        match &self.nvidia_symbols {
            Some(url) => DebugSearch { debuginfod: search.debuginfod.with_nvidia(url), ..search },
            None => search,
        }
    }
}
