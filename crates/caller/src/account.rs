//! Who called `sudo`.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, io};

use rustix::process::{Gid, Uid};

/// The user who called `sudo`.
pub struct Caller {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    /// `None` if the machine has no account with this ID, as in many containers.
    pub account: Option<Account>,
}

pub struct Account {
    pub name: String,
    pub home: PathBuf,
}

/// `SUDO_UID` is set, but it and `SUDO_GID` are not both IDs.
struct Nameless;

static CALLER: OnceLock<Result<Option<Caller>, Nameless>> = OnceLock::new();

/// Finds out who called `sudo`. Until then there is no caller, as in tests of the other crates.
pub fn honour_sudo() {
    CALLER.get_or_init(Caller::find);
}

impl Caller {
    /// `None` unless unspool is root through `sudo`.
    pub fn get() -> io::Result<Option<&'static Self>> {
        let Some(found) = CALLER.get() else { return Ok(None) };
        found.as_ref().map(Option::as_ref).map_err(|Nameless| {
            io::Error::other("SUDO_UID and SUDO_GID name no user; unset them to run as root")
        })
    }

    fn find() -> Result<Option<Self>, Nameless> {
        if !rustix::process::getuid().is_root() || env::var_os("SUDO_UID").is_none() {
            return Ok(None);
        }
        let number = |name| env::var(name).ok()?.parse::<u32>().ok().filter(|&id| id != u32::MAX);
        let (uid, gid) = number("SUDO_UID").zip(number("SUDO_GID")).ok_or(Nameless)?;
        if uid == 0 {
            return Ok(None);
        }
        // `sudo` sets HOME to root's, unless it is told to keep the caller's choice.
        let kept = env::var_os("HOME").map(PathBuf::from);
        let kept = kept.filter(|home| home.metadata().is_ok_and(|home| home.uid() == uid));
        let account = Account::of(uid).map(|it| Account { home: kept.unwrap_or(it.home), ..it });
        let groups = account.as_ref().map(|it| output_of("id", &["-G", &it.name]));
        let groups = groups.iter().flat_map(|groups| groups.split_whitespace());
        let groups = groups.filter_map(|id| id.parse().ok()).map(Gid::from_raw).collect();
        Ok(Some(Self { uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), groups, account }))
    }
}

impl Account {
    pub fn of(uid: u32) -> Option<Self> {
        let entry = output_of("getent", &["passwd", &uid.to_string()]);
        let [name, _, _, _, _, home, _] = entry.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self { name: name.to_owned(), home: home.into() })
    }
}

/// The system's tools know the site's directory services, which a static build of unspool would not.
fn output_of(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output();
    output
        .map(|output| String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
        .unwrap_or_default()
}
