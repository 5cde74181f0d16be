//! `%p`, `%q{VARIABLE}` and `%%` in a file's name, as in Valgrind.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// The pieces of a name, between which the process ID goes.
#[derive(Clone, Debug)]
pub struct Pattern(Vec<Vec<u8>>);

impl Pattern {
    pub fn parse(name: &Path) -> Result<Self, String> {
        let (mut pieces, mut piece) = (Vec::new(), Vec::new());
        let mut rest = name.as_os_str().as_bytes();
        loop {
            rest = match rest {
                [] => break,
                [b'%', b'%', rest @ ..] => {
                    piece.push(b'%');
                    rest
                }
                [b'%', b'p', rest @ ..] => {
                    pieces.push(std::mem::take(&mut piece));
                    rest
                }
                [b'%', b'q', b'{', rest @ ..] => {
                    let end = rest.iter().position(|&b| b == b'}').ok_or("%q{ lacks its }")?;
                    let variable = OsStr::from_bytes(&rest[..end]);
                    let value = std::env::var_os(variable).ok_or_else(|| {
                        format!("the environment variable {variable:?} is not set")
                    })?;
                    piece.extend(value.as_bytes());
                    &rest[end + 1..]
                }
                [b'%', ..] => return Err("a % must begin %p, %q{VARIABLE} or %%".to_owned()),
                [byte, rest @ ..] => {
                    piece.push(*byte);
                    rest
                }
            };
        }
        pieces.push(piece);
        Ok(Self(pieces))
    }

    pub fn followed_by(&self, ending: &str) -> Self {
        let mut pieces = self.0.clone();
        pieces.last_mut().expect("a name has a piece").extend(ending.as_bytes());
        Self(pieces)
    }

    pub fn has_pid(&self) -> bool {
        self.0.len() > 1
    }

    pub fn expand(&self, pid: u32) -> PathBuf {
        OsString::from_vec(self.0.join(pid.to_string().as_bytes())).into()
    }
}
