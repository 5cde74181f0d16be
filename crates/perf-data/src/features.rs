//! What perf notes about a recording as a whole, in the sections that it calls features.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustc_hash::FxHashMap;
use unspool_binary::{Arch, BuildId};
use unspool_profile::ReadError;

use crate::container::{Bytes, Record};

// From the `HEADER_` constants in perf's `util/header.h`.
const BUILD_IDS: u64 = 2;
const HOST_NAME: u64 = 3;
const KERNEL_RELEASE: u64 = 4;
const ARCH: u64 = 6;
const COMMAND_LINE: u64 = 11;
const EVENTS: u64 = 12;
pub const IS_FOLDER: u64 = 24;

/// In a build ID's record, says that its length is given.
const HAS_LENGTH: u16 = 1 << 15;

#[derive(Default)]
pub struct Features<'a> {
    sections: FxHashMap<u64, &'a [u8]>,
    build_ids: FxHashMap<&'a Path, BuildId>,
}

impl<'a> Features<'a> {
    pub fn add(&mut self, feature: u64, section: &'a [u8]) -> Result<(), ReadError> {
        self.sections.insert(feature, section);
        let mut records = Bytes(if feature == BUILD_IDS { section } else { &[] });
        while let Some(record) = records.record()? {
            self.add_build_id(&record)?;
        }
        Ok(())
    }

    pub fn add_build_id(&mut self, record: &Record<'a>) -> Result<(), ReadError> {
        let mut body = Bytes(record.body);
        let (_pid, id, length) = (body.take(4)?, body.take(20)?, body.number(4)? as u8);
        let unpadded = id.chunks(4).rposition(|word| word != [0; 4]).map_or(0, |last| 4 * last + 4);
        let length = if record.misc & HAS_LENGTH == 0 { unpadded } else { length.min(20).into() };
        let path = Path::new(OsStr::from_bytes(until_nul(body.0)));
        self.build_ids.insert(path, BuildId(id[..length].into()));
        Ok(())
    }

    pub fn has(&self, feature: u64) -> bool {
        self.sections.contains_key(&feature)
    }

    /// perf lists only the files that have samples, and none if it was told not to.
    pub fn build_id(&self, path: &Path) -> Option<&BuildId> {
        self.build_ids.get(path).filter(|id| !id.0.is_empty())
    }

    pub fn arch(&self) -> Result<Arch, ReadError> {
        match self.text(ARCH).as_deref() {
            None => Ok(Arch::HOST),
            Some("x86_64") => Ok(Arch::X86_64),
            Some("aarch64" | "arm64") => Ok(Arch::Arm64),
            Some(other) => Err(ReadError::Unsupported(format!(
                "a perf.data for {other:.20}; give the text of `perf script`"
            ))),
        }
    }

    /// Whether it was recorded on a machine with this one's name and release of Linux.
    pub fn is_from_here(&self) -> bool {
        let here = rustix::system::uname();
        [(HOST_NAME, here.nodename()), (KERNEL_RELEASE, here.release())]
            .into_iter()
            .all(|(feature, own)| self.text(feature).is_some_and(|it| it == own.to_string_lossy()))
    }

    /// The command that perf ran, if `--` sets it apart from perf's own arguments.
    pub fn command(&self) -> Option<String> {
        let mut section = Bytes(self.sections.get(&COMMAND_LINE)?);
        let words = (0..section.number(4).ok()?).map_while(|_| text(&mut section).ok());
        Some(Vec::from_iter(words.skip_while(|word| word != "--").skip(1)).join(" "))
    }

    /// In the order of the events' attributes.
    pub fn event_names(&self) -> Result<Vec<String>, ReadError> {
        let Some(mut section) = self.sections.get(&EVENTS).copied().map(Bytes) else {
            return Ok(Vec::new());
        };
        let (count, attribute_bytes) = (section.number(4)?, section.number(4)?);
        let name = |_| {
            section.take(attribute_bytes)?;
            let (ids, name) = (section.number(4)?, text(&mut section)?);
            section.take(8 * ids).map(|_| name)
        };
        (0..count).map(name).collect()
    }

    fn text(&self, feature: u64) -> Option<String> {
        text(&mut Bytes(self.sections.get(&feature)?)).ok()
    }
}

fn text(bytes: &mut Bytes<'_>) -> Result<String, ReadError> {
    let length = bytes.number(4)?;
    Ok(String::from_utf8_lossy(until_nul(bytes.take(length)?)).into_owned())
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
