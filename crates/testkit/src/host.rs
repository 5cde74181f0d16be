//! In an emulated guest, has the host build workloads. `xtask/vm/build.sh` is the other end.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// Has the host run `script` on a copy of `folder`, and applies what that changed to `folder`.
///
/// `requests` is the folder that the host watches. An error holds what the script printed.
pub(crate) fn build(requests: &Path, folder: &Path, script: &str) -> io::Result<()> {
    let request = tempfile::tempdir_in(requests)?;
    let file = |name| request.path().join(name);
    let tar = |options: &[&str], name| {
        let status =
            Command::new("tar").args(options).arg(file(name)).current_dir(folder).status()?;
        if status.success() { Ok(()) } else { Err(io::Error::other(format!("tar: {status}"))) }
    };
    tar(&["-c", "--sparse", "--exclude=./.cache", ".", "-f"], "before.tar")?;
    fs::write(file("folder"), folder.as_os_str().as_encoded_bytes())?;
    fs::write(file("script"), script)?;
    fs::write(file("ready"), "")?;
    while !file("status").exists() {
        std::thread::sleep(Duration::from_millis(30));
    }
    if fs::read_to_string(file("status"))?.trim() != "0" {
        return Err(io::Error::other(String::from_utf8_lossy(&fs::read(file("errors"))?)));
    }
    // Backwards, a folder's files come before the folder.
    for name in fs::read_to_string(file("removed"))?.split_terminator('\0').rev() {
        fs::remove_file(folder.join(name)).or_else(|_| fs::remove_dir(folder.join(name)))?;
    }
    tar(&["-x", "--no-same-owner", "--warning=no-timestamp", "-f"], "after.tar")
}
