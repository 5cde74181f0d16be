//! The contents of a target's files, and the addresses that they were loaded at.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use unspool_binary::{Binary, BuildId, Elf, FileOffset, ProcessAddress};

use super::from_core::is_code;
use super::{Source, Target};
use crate::files::{Wanted, header_at, image_in_memory};
use crate::{Backing, Mapping, Memory, Missing, Origin, TargetFile, open_mapped_file};

impl Target {
    /// The program or library that `file` is, and never another build of it. The first call
    /// looks for it, which for a core can mean a download.
    pub fn binary<'a>(&self, file: &'a TargetFile) -> Result<&'a Binary, &'a Missing> {
        file.binary.get_or_init(|| self.find(file)).as_ref().map(|(binary, _)| binary)
    }

    /// Where [`Self::binary`] found `file`.
    pub fn origin(&self, file: &TargetFile) -> Option<Origin> {
        file.binary.get_or_init(|| self.find(file)).as_ref().ok().map(|&(_, origin)| origin)
    }

    /// The build ID of `file` as the process's own memory has it.
    pub fn build_id(&self, file: &TargetFile) -> Option<BuildId> {
        self.header(file)?.build_id().cloned()
    }

    /// What was added to the ELF addresses of `file` when it was loaded.
    pub fn load_bias(&self, file: &TargetFile) -> Option<u64> {
        let segments = self.binary(file).ok()?.elf.segments();
        self.mappings_of(file).filter(|mapping| mapping.executable).find_map(|mapping| {
            let segment = segments.iter().find(|segment| is_code(mapping, segment))?;
            let file_start = mapping.range.start.0.wrapping_sub(mapping.file_offset()?.0);
            Some(file_start.wrapping_add(segment.offset.0).wrapping_sub(segment.address.0))
        })
    }

    /// The address of the symbol that `file` defines as `name`.
    pub fn symbol_address(&self, file: &TargetFile, name: &str) -> Option<ProcessAddress> {
        let symbol = self.binary(file).ok()?.elf.find_symbol(name)?;
        Some(ProcessAddress(self.load_bias(file)?).plus(symbol.address().0))
    }

    /// Whether `file` is in Windows' format, as .NET's assemblies are. Only a runtime knows its code.
    pub fn is_assembly(&self, file: &TargetFile) -> bool {
        let is_header = |it: &&Mapping| it.file_offset() == Some(FileOffset(0)) && !it.executable;
        let mut magic = [0; 2];
        let header = self.mappings_of(file).find(is_header);
        header.and_then(|header| self.read(header.range.start, &mut magic)).is_some()
            && magic == *b"MZ"
    }

    pub(super) fn header(&self, file: &TargetFile) -> Option<Elf> {
        let starts = self.mappings_of(file).filter(|m| m.file_offset() == Some(FileOffset(0)));
        starts.filter_map(|mapping| header_at(self.source.memory(), mapping.range.start)).next()
    }

    pub(super) fn check_given_executable(&self) {
        let Some(given) = &self.search.executable else { return };
        let takes_it = |file: &TargetFile| {
            self.search.given(&self.wanted(file, self.header(file).as_ref())).is_some()
        };
        if !self.programs().any(takes_it) {
            tracing::warn!("ignoring {}: it is not the build that ran", given.path.display());
        }
    }

    /// Fills the start of `buffer` from the file that is mapped at `address`; returns how much.
    pub(super) fn read_file(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<usize> {
        let (mapping, file) = (self.mapping_at(address)?, self.file_at(address)?);
        let offset = mapping.file_offset()?.0.checked_add(address.0 - mapping.range.start.0)?;
        let length = buffer.len().min((mapping.range.end.0 - address.0) as usize);
        let buffer = &mut buffer[..length];
        let (copied, size) = match self.binary(file) {
            Ok(binary) => {
                let bytes = binary.elf.bytes();
                let part = bytes.get(offset as usize..).unwrap_or_default();
                let copied = part.len().min(length);
                buffer[..copied].copy_from_slice(&part[..copied]);
                (copied, bytes.len() as u64)
            }
            Err(_) => {
                let is_data = || !mapping.executable && self.header(file).is_none();
                let open = || is_data().then(|| self.search.open_data(&file.path).ok())?;
                // This opens it through its header, which is never executable.
                if mapping.executable && !self.is_assembly(file) {
                    return None;
                }
                let data = file.data.get_or_init(open).as_ref()?;
                (data.read_at(buffer, offset).ok()?, data.metadata().ok()?.len())
            }
        };
        if copied > 0 {
            return Some(copied);
        }
        // The rest of a file's last page reads as zeros.
        let zeros =
            length.min(size.next_multiple_of(self.page_size()).checked_sub(offset)? as usize);
        buffer[..zeros].fill(0);
        Some(zeros)
    }

    fn wanted<'a>(&self, file: &'a TargetFile, header: Option<&'a Elf>) -> Wanted<'a> {
        let is_executable = self.executable().is_some_and(|main| main.index == file.index);
        Wanted { path: &file.path, arch: self.arch, header, is_executable }
    }

    fn find(&self, file: &TargetFile) -> Result<(Binary, Origin), Missing> {
        let header = self.header(file);
        let id = header.as_ref().and_then(Elf::build_id);
        let is_checked = id.is_some() || self.process().is_some();
        let missing = match self.find_on_disk(file, &self.wanted(file, header.as_ref())) {
            Ok(binary) if is_checked => return Ok((binary, Origin::File)),
            Ok(binary) => return Ok((binary, Origin::UncheckedFile)),
            Err(missing) => missing,
        };
        if let Missing::WrongBuild(path) = &missing {
            let id = id.map_or(String::new(), |id| format!(" (build ID {id})"));
            tracing::warn!("ignoring {}: it is not the build that ran{id}", path.display());
        }
        let image =
            header.and_then(|_| image_in_memory(self.source.memory(), self.mappings_of(file)));
        Ok((self.as_binary(file, image.ok_or(missing)?), Origin::Memory))
    }

    fn find_on_disk(&self, file: &TargetFile, wanted: &Wanted<'_>) -> Result<Binary, Missing> {
        let Some(mapping) = self.mappings_of(file).find(|m| m.backing != Backing::Vdso) else {
            return Err(Missing::Unreadable("it exists only in memory".into()));
        };
        match (self.search.given(wanted), &self.source) {
            (Some(given), _) => Ok(given),
            (None, Source::Core(_)) => self.search.find(wanted),
            (None, Source::Live { root, .. }) => {
                let opened = open_mapped_file(self.pid, self.pid, mapping, root.as_deref());
                match opened.map_err(Into::into).and_then(Elf::from_file) {
                    Ok(elf) => Ok(self.as_binary(file, elf)),
                    Err(error) => self
                        .search
                        .by_build_id(wanted)
                        .ok_or(Missing::Unreadable(error.to_string())),
                }
            }
        }
    }

    fn as_binary(&self, file: &TargetFile, elf: Elf) -> Binary {
        Binary { elf: Arc::new(elf), path: file.path.clone(), root: self.root().cloned() }
    }
}
