//! Lines and inlined calls from DWARF, wherever its pieces lie.

use std::cell::{Cell, OnceCell};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{
    DwarfPackage, DwarfSections, EndianSlice, LittleEndian, SectionId, UnitOffset, UnitRef,
};
use unspool_binary::{Elf, ElfAddress};

use super::definitions::Definitions;
use super::info::Info;
use super::store::Store;
use super::units::{Reader, Units};

pub(super) struct Dwarf<'a> {
    store: &'a Store,
    path: &'a Path,
    units: Rc<Units<'a>>,
    pub definitions: Definitions<'a>,
    packages: OnceCell<Vec<DwarfPackage<Reader<'a>>>>,
    warned: Cell<bool>,
}

/// A function or an inlined call, and the place reached in it.
#[derive(Default)]
pub(super) struct Scope<'a, 'dwarf> {
    pub name: Option<&'a [u8]>,
    pub file: Option<&'dwarf str>,
    pub line: Option<u32>,
    pub defined_in: Option<Arc<str>>,
    pub first_line: Option<u32>,
    entry: Option<UnitOffset>,
}

impl<'a> Dwarf<'a> {
    pub fn load(store: &'a Store) -> Option<Self> {
        let file = store.debug_file().unwrap_or(&store.binary);
        file.elf.section_size(".debug_info").filter(|&size| size <= store.dwarf_limit)?;
        let load = |elf| DwarfSections::load(|id| section(store, elf, id)).ok();
        let supplement = store.search.supplement(&store.binary, file);
        if supplement.is_none() && file.elf.has_section(".gnu_debugaltlink") {
            let path = file.path.display();
            tracing::warn!("cannot find the dwz file of {path}, so some names will be missing");
        }
        let supplement = supplement.and_then(|it| load(store.keep(it)));
        let others = DwarfSections::load(|id| match id {
            SectionId::DebugInfo => Ok(reader(&[])),
            _ => section(store, &file.elf, id),
        });
        let units = Rc::new(Units::new(Info::new(store, &file.elf), others.ok()?, supplement));
        Some(Self {
            store,
            path: &file.path,
            definitions: Definitions::new(units.clone()),
            units,
            packages: OnceCell::new(),
            warned: false.into(),
        })
    }

    pub fn heap_bytes(&self) -> usize {
        self.units.heap_bytes()
    }

    pub fn read_ahead(&self, addresses: impl Iterator<Item = ElfAddress>) {
        self.units.read_ahead(addresses.map(|address| address.0));
    }

    /// The scopes that `address` lies in, innermost first. Empty if the DWARF there is damaged.
    pub fn scopes(&self, address: ElfAddress) -> Vec<Scope<'a, '_>> {
        if address.0 == u64::MAX {
            return Vec::new();
        }
        // A unit that claims the address and has no scope there, as for a signal's trampoline, is
        // believed. Asking all the others takes 30 MB in the C library.
        let find = |context| self.try_scopes(context, address.0);
        let found = self.units.one_at(address.0).and_then(find).or_else(|| find(self.whole()?));
        let mut scopes = found.unwrap_or_default();
        // An inlined call without a name tells nothing, and its line is not its caller's.
        let outer = scopes.pop();
        scopes.retain(|scope| scope.name.is_some());
        scopes.extend(outer);
        scopes
    }

    /// The entry of each of the [`Self::scopes`], and their unit.
    pub fn entries(
        &self,
        address: ElfAddress,
    ) -> Option<(UnitRef<'_, Reader<'a>>, Vec<UnitOffset>)> {
        let entries =
            self.scopes(address).iter().map(|scope| scope.entry).collect::<Option<_>>()?;
        let unit_of = |context| Context::find_dwarf_and_unit(context, address.0).skip_all_loads();
        Some((
            self.units.one_at(address.0).and_then(unit_of).or_else(|| unit_of(self.whole()?))?,
            entries,
        ))
    }

    /// The MD5 that the unit around `address` has for its source file at `path`. Only DWARF 5 has
    /// a place for one.
    pub fn checksum(&self, address: ElfAddress, path: &Path) -> Option<[u8; 16]> {
        let context = self.units.one_at(address.0).or_else(|| self.whole())?;
        let unit = context.find_dwarf_and_unit(address.0).skip_all_loads()?;
        let header =
            unit.line_program.as_ref().map(|it| it.header()).filter(|it| it.file_has_md5())?;
        let text = |value| unit.attr_string(value).ok().map(path_of);
        let is_it = |file: &&gimli::FileEntry<_>| {
            let folder = file.directory(header).and_then(text).unwrap_or(Path::new(""));
            let base = unit.comp_dir.map_or(Path::new(""), path_of);
            text(file.path_name()).is_some_and(|name| base.join(folder).join(name) == path)
        };
        header.file_names().iter().find(is_it).map(|file| *file.md5())
    }

    fn whole(&self) -> Option<&Context<Reader<'a>>> {
        let whole = self.units.whole().as_ref();
        if let Err(error) = whole
            && !self.warned.replace(true)
        {
            tracing::warn!("ignoring the damaged DWARF of {}: {error}", self.path.display());
        }
        whole.ok()
    }

    /// There are none if the DWARF is damaged, or describes some other code.
    fn try_scopes<'c>(
        &self,
        context: &'c Context<Reader<'a>>,
        address: u64,
    ) -> Option<Vec<Scope<'a, 'c>>> {
        let mut lookup = context.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames.ok()?,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load).map(Arc::new));
                }
            }
        };
        let (mut scopes, mut function) = (Vec::new(), None);
        let unit = context.find_dwarf_and_unit(address).skip_all_loads();
        while let Some(frame) = frames.next().ok()? {
            function = frame.dw_die_offset;
            let location = frame.location.as_ref();
            let definition =
                unit.zip(function).and_then(|(unit, at)| self.definitions.of(unit, at));
            let (defined_in, first_line) = definition.unzip();
            scopes.push(Scope {
                defined_in: defined_in.map(Arc::from),
                first_line,
                entry: function,
                name: frame.function.map(|it| it.name.slice()).filter(|name| !name.is_empty()),
                file: location.and_then(|location| location.file),
                line: location.and_then(|location| location.line).filter(|&line| line > 0),
            });
        }
        let is_stray = unit.zip(function).is_some_and(|(unit, at)| was_discarded(unit, at));
        (!is_stray).then_some(scopes)
    }

    fn split_unit(&self, load: &SplitDwarfLoad<Reader<'a>>) -> Option<gimli::Dwarf<Reader<'a>>> {
        let Store { binary, search, .. } = self.store;
        let packages = self.packages.get_or_init(|| {
            let packages = search.dwarf_packages(binary).map(|file| self.store.keep(file));
            // The index of a package is checked against all of its sections, needed or not.
            let load = |elf| {
                let bytes = |id: SectionId| id.dwo_name().map(|name| self.store.section(elf, name));
                DwarfPackage::load(
                    |id| gimli::Result::Ok(reader(bytes(id).unwrap_or_default())),
                    reader(&[]),
                )
            };
            packages.filter_map(|elf| load(elf).ok()).collect()
        });
        let packed = packages.iter().find_map(|it| it.find_cu(load.dwo_id, &load.parent).ok()?);
        if packed.is_some() {
            return packed;
        }
        let path = load.comp_dir.map_or(Path::new(""), path_of).join(path_of(load.path?));
        let found = search.dwarf_objects(binary, &path).find_map(|file| {
            // A program can have thousands of these, too many to hold open.
            let copy = |id: SectionId| {
                let name = id.dwo_name().filter(|_| is_needed(self.store, id));
                let bytes = name.map(|name| self.store.copy_section(&file.elf, name));
                gimli::Result::Ok(reader(bytes.unwrap_or_default()))
            };
            let mut dwarf = gimli::Dwarf::load(copy).ok().filter(|_| !file.elf.has_changed())?;
            dwarf.make_dwo(&load.parent);
            let mut units = dwarf.units();
            let is_wanted = |unit| dwarf.unit(unit).is_ok_and(|it| it.dwo_id == Some(load.dwo_id));
            std::iter::from_fn(|| units.next().ok()?).any(is_wanted).then_some(dwarf)
        });
        if found.is_none() && !self.warned.replace(true) {
            let (path, binary) = (path.display(), binary.path.display());
            tracing::warn!(
                "cannot find {path} as built for {binary}, so inlined calls will be missing"
            );
        }
        found
    }
}

/// Linkers move the DWARF of a function that they drop to address zero, where it can cover
/// the first real functions of a position-independent file.
fn was_discarded(unit: UnitRef<Reader<'_>>, function: UnitOffset) -> bool {
    let starts_at_zero = || {
        let first = unit.die_ranges(&unit.entry(function).ok()?).ok()?.next().ok()??;
        Some(first.begin == 0)
    };
    starts_at_zero().unwrap_or(false)
}

/// Leaves out what describes macros and, as a rule, variables, which then need not be decompressed.
fn section<'a>(store: &'a Store, elf: &'a Elf, id: SectionId) -> gimli::Result<Reader<'a>> {
    Ok(reader(if is_needed(store, id) { store.section(elf, id.name()) } else { &[] }))
}

fn is_needed(store: &Store, id: SectionId) -> bool {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    match id {
        DebugLoc | DebugLocLists => store.has_variables,
        _ => !matches!(id, DebugMacinfo | DebugMacro | DebugNames | DebugTypes),
    }
}

fn reader(bytes: &[u8]) -> Reader<'_> {
    EndianSlice::new(bytes, LittleEndian)
}

fn path_of(text: Reader<'_>) -> &Path {
    Path::new(OsStr::from_bytes(text.slice()))
}
