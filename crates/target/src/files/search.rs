//! Finding the file that a core's process had mapped, and making sure that it is that build.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use unspool_binary::{Arch, Binary, DebugSearch, Elf, Root, Segment};

use super::Missing;

/// Where a target's files are looked for.
#[derive(Clone, Debug, Default)]
pub struct FileSearch {
    /// The executable, as named by `--exe`.
    pub executable: Option<Binary>,
    /// The sysroot, the debug folders and the debuginfod servers.
    pub debug: Arc<DebugSearch>,
}

/// What is known of a file that is looked for.
pub(crate) struct Wanted<'a> {
    pub path: &'a Path,
    pub arch: Arch,
    /// Its first page, if the target has that.
    pub header: Option<&'a Elf>,
    pub is_executable: bool,
}

impl Wanted<'_> {
    /// A debug file has the build ID but not the code. Without an ID, the layout must do.
    fn is(&self, elf: &Elf) -> bool {
        let code = |elf: &Elf| -> Vec<Segment> {
            elf.segments().iter().copied().filter(|segment| segment.executable).collect()
        };
        elf.arch() == self.arch
            && self.header.is_none_or(|header| match header.build_id() {
                Some(id) => elf.build_id() == Some(id) && code(elf) == code(header),
                None => elf.segments() == header.segments() && elf.entry() == header.entry(),
            })
    }
}

impl FileSearch {
    /// Whatever lies at `path`: below the sysroot, if there is one.
    pub(crate) fn open(&self, path: &Path) -> Result<Binary, unspool_binary::Error> {
        Binary::open(path, self.debug.sysroot.as_ref())
    }

    pub(crate) fn open_data(&self, path: &Path) -> io::Result<File> {
        self.debug.sysroot.as_ref().map_or_else(|| Root::open_own(path), |root| root.open(path))
    }

    /// The file given with `--exe`, if it is the one `wanted`.
    pub(crate) fn given(&self, wanted: &Wanted<'_>) -> Option<Binary> {
        let given = self.executable.as_ref()?;
        // When a program is started through its loader, the kernel takes that for the executable.
        let has_id = wanted.header.is_some_and(|header| header.build_id().is_some());
        ((wanted.is_executable || has_id) && wanted.is(&given.elf)).then(|| given.clone())
    }

    /// Looks at the file's own path, and then wherever its build ID can vouch for it.
    pub(crate) fn find(&self, wanted: &Wanted<'_>) -> Result<Binary, Missing> {
        let missing = match self.open(wanted.path) {
            Ok(found) if wanted.is(&found.elf) => return Ok(found),
            Ok(found) => Missing::WrongBuild(found.path),
            Err(error) => Missing::Unreadable(error.to_string()),
        };
        self.by_build_id(wanted).ok_or(missing)
    }

    pub(crate) fn by_build_id(&self, wanted: &Wanted<'_>) -> Option<Binary> {
        let id = wanted.header?.build_id()?;
        let (path, name) = (wanted.path, Path::new(wanted.path.file_name()?));
        // A copy of another machine's files may lack its link from /lib to /usr/lib.
        let merged = Path::new("/usr").join(path.strip_prefix("/").unwrap_or(path));
        let unmerged = Path::new("/").join(path.strip_prefix("/usr").unwrap_or(path));
        let in_sysroot = [&merged, &unmerged, name].into_iter().map(|path| self.open(path));
        let in_folders = self.debug.debug_dirs.iter().map(|folder| folder.join(name));
        let beside_executable = self.executable.iter().map(|given| given.path.with_file_name(name));
        let here = in_folders.chain(beside_executable).chain([path.into()]);
        let local = in_sysroot.chain(here.map(|path| Binary::open(path, None))).flatten();
        let by_id = std::iter::once_with(|| self.debug.executable(id, None)).flatten();
        local.chain(by_id).find(|found| wanted.is(&found.elf))
    }
}
