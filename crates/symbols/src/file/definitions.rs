//! The file and line at which DWARF says that a function is defined. `addr2line` reads neither.

use std::cell::{OnceCell, RefCell};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, DwoId, Unit, UnitHeader, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::units::{Reader, Units};

/// An inlined call refers to an abstract function, and that to a declaration. More is a loop.
const MAX_REFERENCES: usize = 8;
/// How many parsed units are kept, besides those that `addr2line` has.
const KEPT_UNITS: usize = 64;

type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
pub(super) type ParsedUnit<'a> = Rc<Unit<Reader<'a>>>;

pub(super) struct Definitions<'a> {
    units: Rc<Units<'a>>,
    dwarf: OnceCell<Dwarf<'a>>,
    /// In the file itself, and in its dwz file.
    headers: [OnceCell<Vec<UnitHeader<Reader<'a>>>>; 2],
    skeletons: OnceCell<FxHashMap<DwoId, DebugInfoOffset>>,
    parsed: RefCell<FxHashMap<(bool, usize), ParsedUnit<'a>>>,
}

impl<'a> Definitions<'a> {
    pub fn new(units: Rc<Units<'a>>) -> Self {
        let (dwarf, headers, skeletons, parsed) = Default::default();
        Self { units, dwarf, headers, skeletons, parsed }
    }

    /// Where the function or inlined call at `offset` in `unit` is defined.
    pub fn of(&self, unit: UnitRef<Reader<'a>>, offset: UnitOffset) -> Option<(String, u32)> {
        let (mut file, mut line) = (None, None);
        self.follow(unit, false, offset, MAX_REFERENCES, (&mut file, &mut line));
        file.zip(line)
    }

    /// An entry leaves out whichever of the two it shares with the entry that it refers to.
    fn follow(
        &self,
        unit: UnitRef<Reader<'a>>,
        in_supplement: bool,
        offset: UnitOffset,
        steps: usize,
        (file, line): (&mut Option<String>, &mut Option<u32>),
    ) -> Option<()> {
        let entry = unit.entry(offset).ok()?;
        let number = |name| entry.attr(name)?.udata_value();
        *line = line.or_else(|| number(gimli::DW_AT_decl_line)?.try_into().ok());
        *file = file.take().or_else(|| self.path(unit, number(gimli::DW_AT_decl_file)?));
        if file.is_some() && line.is_some() {
            return Some(());
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        let (steps, found) = (steps.checked_sub(1)?, (file, line));
        let (in_supplement, offset) =
            match origin.or(entry.attr_value(gimli::DW_AT_specification))? {
                AttributeValue::UnitRef(offset) => {
                    return self.follow(unit, in_supplement, offset, steps, found);
                }
                AttributeValue::DebugInfoRef(offset) if unit.dwo_id.is_none() => {
                    (in_supplement, offset)
                }
                AttributeValue::DebugInfoRefSup(offset) => (true, offset),
                _ => return None,
            };
        let other = self.unit_at(in_supplement, offset)?;
        let offset = offset.to_unit_offset(&other.header)?;
        self.follow(other.unit_ref(self.file(in_supplement)?), in_supplement, offset, steps, found)
    }

    fn path(&self, unit: UnitRef<Reader<'a>>, index: u64) -> Option<String> {
        // The table of a split unit's files is with its skeleton.
        let skeleton = unit.dwo_id.and_then(|id| self.skeleton(id));
        let unit = skeleton.as_ref().map_or(unit, |skeleton| skeleton.unit_ref(self.dwarf()));
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let folder = file.directory(header).filter(|_| file.directory_index() != 0);
        let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
        let parts = [unit.comp_dir, folder, Some(unit.attr_string(file.path_name()).ok()?)];
        let parts = parts.iter().flatten().map(|part| part.to_string_lossy().into_owned());
        Some(normalized(&parts.collect::<PathBuf>()))
    }

    fn skeleton(&self, id: DwoId) -> Option<ParsedUnit<'a>> {
        let skeleton = |header: &UnitHeader<Reader<'a>>| {
            Some((self.dwarf().unit(*header).ok()?.dwo_id?, header.debug_info_offset()?))
        };
        let all = || self.headers(false).iter().filter_map(skeleton).collect();
        self.unit_at(false, *self.skeletons.get_or_init(all).get(&id)?)
    }

    /// The unit that holds `offset`, in the file itself or in its dwz file.
    pub fn unit_at(&self, in_supplement: bool, offset: DebugInfoOffset) -> Option<ParsedUnit<'a>> {
        let headers = self.headers(in_supplement);
        let after = headers.partition_point(|header| header.debug_info_offset() <= Some(offset));
        let key = (in_supplement, after.checked_sub(1)?);
        let mut parsed = self.parsed.borrow_mut();
        if !parsed.contains_key(&key) {
            if parsed.len() >= KEPT_UNITS {
                parsed.clear();
            }
            parsed.insert(key, self.file(in_supplement)?.unit(headers[key.1]).ok()?.into());
        }
        parsed.get(&key).cloned()
    }

    fn headers(&self, in_supplement: bool) -> &[UnitHeader<Reader<'a>>] {
        self.headers[usize::from(in_supplement)].get_or_init(|| {
            let mut units = self.file(in_supplement).map(Dwarf::units);
            std::iter::from_fn(|| units.as_mut()?.next().ok()?).collect()
        })
    }

    pub fn file(&self, supplement: bool) -> Option<&Dwarf<'a>> {
        if supplement { self.dwarf().sup() } else { Some(self.dwarf()) }
    }

    /// Few entries lead out of their unit, and only those need all of `.debug_info`.
    fn dwarf(&self) -> &Dwarf<'a> {
        self.dwarf.get_or_init(|| self.units.dwarf())
    }
}

/// Without `.` and `..`, so that units in different folders agree on a file's path.
fn normalized(path: &Path) -> String {
    let mut parts = Vec::new();
    for part in path.components().filter(|part| *part != Component::CurDir) {
        match (part, parts.last()) {
            (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    PathBuf::from_iter(parts).to_string_lossy().into_owned()
}
