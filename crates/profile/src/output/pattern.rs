//! `%p`, `%q{VARIABLE}`, `%n` and `%%` in a file's name, as in Valgrind.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::OutputError;

/// A file's name, which may differ from one process to another.
#[derive(Clone, Debug)]
pub struct FileName(Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(OsString),
    Pid,
    Variable { name: OsString, value: OsString },
}

impl FileName {
    /// Reads the `%` forms in `name`. Its variables must be set.
    pub fn parse(name: &Path) -> Result<Self, OutputError> {
        let pieces = pieces(name.as_os_str().as_bytes());
        pieces.map(Self).map_err(|why| OutputError::Pattern(name.into(), why))
    }

    pub(super) fn followed_by(&self, ending: &str) -> Self {
        Self([&self.0[..], &[Piece::Text(ending.into())]].concat())
    }

    /// The name for a process with this `environment`, as `/proc` gives it. A variable that is not
    /// set there keeps unspool's own value.
    pub fn in_environment(&self, environment: &[u8]) -> Self {
        let mut pieces = self.0.clone();
        for piece in &mut pieces {
            if let Piece::Variable { name, value } = piece
                && let Some(own) = (environment.split(|&byte| byte == 0))
                    .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
            {
                *value = OsStr::from_bytes(own).into();
            }
        }
        Self(pieces)
    }

    pub(super) fn has_pid(&self) -> bool {
        self.0.contains(&Piece::Pid)
    }

    /// The name, with `pid` for `%p`.
    pub fn expand(&self, pid: u32) -> PathBuf {
        let pid = OsString::from(pid.to_string());
        let texts = self.0.iter().map(|piece| match piece {
            Piece::Text(text) | Piece::Variable { value: text, .. } => text.as_os_str(),
            Piece::Pid => &pid,
        });
        OsString::from_iter(texts).into()
    }
}

fn pieces(mut rest: &[u8]) -> Result<Vec<Piece>, String> {
    let text = |bytes| Piece::Text(OsStr::from_bytes(bytes).into());
    let mut pieces = Vec::new();
    while !rest.is_empty() {
        let (piece, length) = match rest {
            [b'%', b'%', ..] => (text(&rest[..1]), 2),
            [b'%', b'p', ..] => (Piece::Pid, 2),
            // Valgrind numbers the names that a process expands, and it expands this one once.
            [b'%', b'n', ..] => (Piece::Text("1".into()), 2),
            [b'%', b'q', b'{', ..] => {
                let end = rest.iter().position(|&b| b == b'}').ok_or("%q{ lacks its }")?;
                let name = OsStr::from_bytes(&rest[3..end]);
                let value = std::env::var_os(name)
                    .ok_or_else(|| format!("the environment variable {name:?} is not set"))?;
                (Piece::Variable { name: name.into(), value }, end + 1)
            }
            [b'%', ..] => return Err("a % must begin %p, %q{VARIABLE} or %%".to_owned()),
            _ => {
                let end = rest.iter().position(|&b| b == b'%').unwrap_or(rest.len());
                (text(&rest[..end]), end)
            }
        };
        pieces.push(piece);
        rest = &rest[length..];
    }
    Ok(pieces)
}
