//! The second executable: where it lies, what it holds, and building it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Error;

const TOOL: &str = "unspool-count";

/// The executable that holds Valgrind, which lies beside unspool's own.
pub fn find_tool() -> Result<PathBuf, Error> {
    let path = own_folder()?.join(TOOL);
    match rustix::fs::access(&path, rustix::fs::Access::EXEC_OK) {
        Err(rustix::io::Errno::ACCESS) => Err(Error::ForbiddenTool(path)),
        _ if path.is_file() => Ok(path),
        _ => Err(Error::NoTool(path)),
    }
}

/// The release whose core is in that executable, such as `valgrind-3.19.0`.
pub fn core_version() -> Result<String, Error> {
    let tool = find_tool()?;
    let said = Command::new(&tool).args(["--command-line-only=yes", "--version"]).output();
    let said = said.map_err(|error| Error::Io("start the counting tool", error))?.stdout;
    let version = String::from_utf8_lossy(&said).split_whitespace().next().map(str::to_owned);
    version.filter(|version| version.starts_with("valgrind-")).ok_or(Error::WrongTool(tool))
}

/// Builds that executable from the sources that `cargo install` built unspool from, and puts it in
/// its place. unspool carries no copy of it or of its sources, which are under the GPL.
pub fn install_tool() -> Result<PathBuf, Error> {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (sources, folder) = (here.ancestors().nth(2).unwrap_or(here), own_folder()?);
    // Where a release was unpacked, anybody may have made a folder with the builder's path.
    let is_trusted = |folder: &Path| {
        let trusted = [0, rustix::process::geteuid().as_raw()];
        folder.symlink_metadata().is_ok_and(|about| trusted.contains(&about.uid()))
    };
    if !here.ancestors().all(is_trusted) {
        return Err(Error::NoSources(sources.into(), folder));
    }
    let mut cargo = Command::new("cargo");
    let status = cargo.current_dir(sources).args(["xtask", "count-tool"]).arg(folder).status();
    let status = status.map_err(|error| Error::Io("start cargo", error))?;
    if status.success() { find_tool() } else { Err(Error::Build) }
}

fn own_folder() -> Result<PathBuf, Error> {
    let mut path = std::env::current_exe().map_err(|error| Error::Io("find unspool", error))?;
    path.pop();
    Ok(path)
}
