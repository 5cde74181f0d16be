//! The text of `/proc/PID/maps`. Its paths are bytes, which the `procfs` crate cannot read.

use unspool_binary::{FileOffset, ProcessAddress};

use crate::{Backing, FileId, Mapping};

pub fn parse(text: &[u8]) -> Vec<Mapping> {
    text.split(|&byte| byte == b'\n').filter_map(mapping).collect()
}

/// `START-END PERMISSIONS OFFSET MAJOR:MINOR INODE   NAME`
fn mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let permissions = field()?;
    let offset = FileOffset(hex(field()?)?);
    let (major, minor) = field()?.split_once(':')?;
    let device = (hex(major)?.try_into().ok()?, hex(minor)?.try_into().ok()?);
    let id = FileId { device, inode: field()?.parse().ok()? };
    let name = unescape(fields.next().unwrap_or_default().trim_ascii_start());
    Some(Mapping {
        range: ProcessAddress(hex(start)?)..ProcessAddress(hex(end)?),
        readable: permissions.contains('r'),
        writable: permissions.contains('w'),
        executable: permissions.contains('x'),
        backing: Backing::from_kernel_name(&name, Some(id), offset),
    })
}

/// The kernel escapes a newline, and nothing else.
fn unescape(mut name: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(name.len());
    while let Some((&byte, rest)) = name.split_first() {
        let (byte, rest) = name.strip_prefix(br"\012").map_or((byte, rest), |rest| (b'\n', rest));
        plain.push(byte);
        name = rest;
    }
    plain
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_name_cannot_add_or_hide_a_mapping() {
        unspool_testkit::damaged(
            br"/a b\0121000-2000 r-xp 0 0:0 1 /c (deleted)",
            300,
            |mut name| {
                name.retain(|&byte| byte != b'\n');
                let line = [b"4000-5000 r-xp 00001000 fe:01 7    ", &name[..], b"\n"].concat();
                let starts = super::parse(&line).into_iter().map(|mapping| mapping.range.start.0);
                assert_eq!(starts.collect::<Vec<_>>(), [0x4000]);
            },
        );
    }
}
