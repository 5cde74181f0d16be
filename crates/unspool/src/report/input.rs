//! Opening the profiles that a command was given.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use unspool_binary::DebugSearch;
use unspool_profile::{DEFAULT_INPUT_LIMIT, Profile, ReadError};

use super::names::Names;
use crate::debug::{DebugArgs, NvidiaArgs};

const STANDARD_INPUT: &str = "-";
const LAST_RECORDING: &str = "unspool.pb.gz";

#[derive(Args)]
pub struct InputArgs {
    /// Refuse a profile that unpacks to more than this many MiB
    #[arg(long, value_name = "MIB", default_value_t = DEFAULT_INPUT_LIMIT >> 20,
        value_parser = value_parser!(u64).range(1..=16_384))]
    #[arg(help_heading = "Reading profiles")]
    max_input: u64,

    #[command(flatten)]
    debug: DebugArgs,

    #[command(flatten)]
    nvidia: NvidiaArgs,
}

impl InputArgs {
    pub fn reader(&self) -> Result<Reader> {
        let search = Arc::new(self.nvidia.extend(self.debug.search()?));
        Ok(Reader { limit: self.max_input << 20, names: Names::new(search.clone()), search })
    }
}

pub struct Reader {
    limit: u64,
    names: Names,
    pub search: Arc<DebugSearch>,
}

impl Reader {
    /// Reads one profile, and names what frames it can.
    pub fn read(&mut self, path: &Path) -> Result<Profile> {
        let profile = if path == Path::new(STANDARD_INPUT) {
            self.parse(io::stdin().lock(), None)
        } else {
            File::open(path).map_err(ReadError::Io).and_then(|file| self.parse_file(file))
        };
        let mut profile = profile.with_context(|| format!("cannot read {}", name(path)))?;
        self.names.fill_in(&mut profile);
        Ok(profile)
    }

    fn parse_file(&self, file: File) -> Result<Profile, ReadError> {
        let found = file.metadata()?;
        if found.len() > self.limit {
            return Err(ReadError::TooLarge(self.limit));
        }
        self.parse(file, found.modified().ok().filter(|_| found.is_file()))
    }

    fn parse(&self, input: impl Read, written: Option<SystemTime>) -> Result<Profile, ReadError> {
        unspool_profile::read_with(input, self.limit, |bytes| {
            unspool_perf_data::read(bytes, self.limit, written, &self.search)
        })
    }
}

/// What messages call an input.
pub fn name(path: &Path) -> String {
    if path == Path::new(STANDARD_INPUT) {
        "standard input".to_owned()
    } else {
        path.display().to_string()
    }
}

/// A title should not carry the folders of the machine that made the page.
pub fn base_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// `files`, or else standard input, or the last recording if standard input is a terminal.
pub fn or_default(files: &[PathBuf]) -> Result<Vec<PathBuf>> {
    if files.is_empty() && io::stdin().is_terminal() {
        let is_there = Path::new(LAST_RECORDING).exists();
        ensure!(
            is_there,
            "there is no {LAST_RECORDING} here\nName a profile, or make one with `unspool record`."
        );
        return Ok(vec![LAST_RECORDING.into()]);
    }
    if files.is_empty() {
        return Ok(vec![STANDARD_INPUT.into()]);
    }
    let reads = files.iter().filter(|file| *file == Path::new(STANDARD_INPUT)).count();
    ensure!(reads <= 1, "standard input can be read only once");
    Ok(files.to_vec())
}
