//! The files of code that the processes of a run have used, and their functions.

mod go;
mod pieces;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_binary::{Binary, DebugSearch, Elf, FileOffset, Root};
use unspool_count_protocol::{Function, FunctionId, Layout, Location, ObjectId, Role, Span};
use unspool_symbols::FileSymbols;

use crate::FunctionPattern;
use crate::launch::live_thread;

/// A position in source code. Line zero is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub file: Option<Arc<str>>,
    pub line: u32,
}

/// The code at one instruction.
pub struct Sources {
    /// In the function that was inlined last.
    pub inner: Source,
    /// In the function that the instruction belongs to.
    pub outer: Source,
    /// Where that function is defined.
    pub definition: Source,
}

pub struct Object {
    pub path: String,
    pub build_id: Option<String>,
    pub layout: Layout,
    symbols: Option<FileSymbols>,
    sources: FxHashMap<u64, Sources>,
}

pub struct NamedFunction {
    pub name: String,
    pub entry: Location,
}

/// A device, an inode and the time of its last change.
type FileIdentity = (u64, u64, i64, i64);

pub struct Catalog {
    /// Remarks that belong in each profile.
    pub notes: Vec<String>,
    /// Whether one of them says that instructions have run and are not counted.
    pub is_partial: bool,
    objects: Vec<Object>,
    functions: Vec<NamedFunction>,
    by_identity: FxHashMap<FileIdentity, ObjectId>,
    search: Arc<DebugSearch>,
    /// Each pattern, and whether it has matched a function.
    toggles: Vec<(FunctionPattern, bool)>,
}

impl Catalog {
    pub fn new(search: Arc<DebugSearch>, toggles: Vec<FunctionPattern>) -> Self {
        let (notes, is_partial, objects, functions, by_identity) = Default::default();
        let toggles = toggles.into_iter().map(|pattern| (pattern, false)).collect();
        let mut catalog =
            Self { notes, is_partial, objects, functions, by_identity, search, toggles };
        catalog.add_opaque(ObjectId::ANONYMOUS, "???", "[anonymous code]".to_owned());
        let overflow = catalog.add_function("[too many paths]".to_owned(), ObjectId::ANONYMOUS, 0);
        debug_assert_eq!(overflow.id, FunctionId::OVERFLOW);
        let recursion = catalog.add_function("[recursion]".to_owned(), ObjectId::ANONYMOUS, 0);
        debug_assert_eq!(recursion.id, FunctionId::RECURSION);
        catalog
    }

    pub fn object(&self, id: ObjectId) -> &Object {
        self.objects.get(usize::from(id.0)).unwrap_or(&self.objects[0])
    }

    pub fn function(&self, id: FunctionId) -> &NamedFunction {
        self.functions.get(id.0 as usize).unwrap_or(&self.functions[0])
    }

    pub fn function_at(&self, at: Location) -> FunctionId {
        let spans = &self.object(at.object()).layout.spans;
        spans[spans.partition_point(|span| span.start <= at.offset()) - 1].function.id
    }

    /// Warns once, and keeps the warning for the profiles.
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            tracing::warn!("{note}");
            self.notes.push(note);
        }
    }

    /// Like [`Self::note`], for instructions that the total lacks.
    pub fn note_missing(&mut self, note: String) {
        self.is_partial = true;
        self.note(note);
    }

    /// The patterns that no function has matched.
    pub fn unmatched_toggles(&self) -> impl Iterator<Item = &FunctionPattern> {
        self.toggles.iter().filter(|(_, matched)| !matched).map(|(pattern, _)| pattern)
    }

    /// Reads the sources of `locations` in one go, for [`Self::sources`].
    pub fn look_up(&mut self, locations: impl IntoIterator<Item = Location>) {
        let mut locations: Vec<_> = locations.into_iter().collect();
        locations.sort_unstable();
        locations.dedup();
        for group in locations.chunk_by(|a, b| a.object() == b.object()) {
            let Some(Object { symbols: Some(symbols), sources, .. }) =
                self.objects.get_mut(usize::from(group[0].object().0))
            else {
                continue;
            };
            let elf = symbols.binary().elf.clone();
            let (offsets, addresses): (Vec<_>, Vec<_>) = (group.iter().map(|at| at.offset()))
                .filter(|offset| !sources.contains_key(offset))
                .filter_map(|offset| Some((offset, elf.address_of(FileOffset(offset))?)))
                .unzip();
            for (offset, frames) in offsets.into_iter().zip(symbols.lookup_all(&addresses)) {
                let [inner, outer] = [frames.first(), frames.last()].map(|frame| Source {
                    file: frame.and_then(|frame| frame.file.clone()),
                    line: frame.and_then(|frame| frame.line).unwrap_or(0),
                });
                let definition = frames.last().map_or(Source::default(), |frame| Source {
                    file: frame.defined_in.clone(),
                    line: frame.first_line.unwrap_or(0),
                });
                sources.insert(offset, Sources { inner, outer, definition });
            }
        }
    }

    /// What [`Self::look_up`] found for `at`.
    pub fn sources(&self, at: Location) -> &Sources {
        const NOWHERE: Source = Source { file: None, line: 0 };
        static UNKNOWN: Sources = Sources { inner: NOWHERE, outer: NOWHERE, definition: NOWHERE };
        self.object(at.object()).sources.get(&at.offset()).unwrap_or(&UNKNOWN)
    }

    /// The address that a disassembler of its file gives `at`. For generated code, it is the real one.
    pub fn address(&self, at: Location) -> u64 {
        let symbols = self.object(at.object()).symbols.as_ref();
        let address = symbols.and_then(|it| it.binary().elf.address_of(FileOffset(at.offset())));
        address.map_or(at.offset(), |address| address.0)
    }

    /// The file that process `pid` has mapped from `path`. It stays open, since a test's program
    /// is often deleted before its profile is written.
    pub fn open(&mut self, pid: u32, path: &Path, inode: u64) -> ObjectId {
        let mut seen_by_process = live_thread(pid).join("root");
        seen_by_process.push(path.strip_prefix("/").unwrap_or(path));
        let opened = [path, &seen_by_process].into_iter().find_map(|path| {
            let file = Root::open_own(path).ok()?;
            let about = file.metadata().ok().filter(|about| about.ino() == inode)?;
            Some((file, (about.dev(), inode, about.ctime(), about.ctime_nsec())))
        });
        let (file, identity) = opened.map_or((None, (0, inode, 0, 0)), |(f, id)| (Some(f), id));
        if let Some(&known) = self.by_identity.get(&identity) {
            return known;
        }
        let Ok(id) = self.objects.len().try_into().map(ObjectId) else {
            return ObjectId::ANONYMOUS;
        };
        self.by_identity.insert(identity, id);
        match file.and_then(|file: File| Elf::from_file(file).ok()) {
            Some(elf) => self.add(id, Binary { elf: elf.into(), path: path.into(), root: None }),
            None => {
                let path = path.to_string_lossy();
                tracing::warn!("cannot read {path} as ELF, so its code counts as one function");
                self.add_opaque(id, &path, format!("[{}]", file_name(&path)));
            }
        }
        id
    }

    fn add_opaque(&mut self, object: ObjectId, path: &str, name: String) {
        let spans = vec![Span { start: 0, function: self.add_function(name, object, 0) }];
        let (path, layout) = (path.to_owned(), Layout { object, spans, is_go: false });
        let sources = FxHashMap::default();
        self.objects.push(Object { path, build_id: None, layout, symbols: None, sources });
    }

    fn add(&mut self, object: ObjectId, binary: Binary) {
        let (elf, path) = (binary.elf.clone(), binary.path.to_string_lossy().into_owned());
        let mut symbols = FileSymbols::new(binary, self.search.clone());
        let mut pieces = pieces::of(&mut symbols, file_name(&path));
        let is_go = go::is_go(&elf);
        if is_go && let Err(missing) = go::recognize(&mut pieces) {
            self.note(format!(
                "{path} has a Go runtime without {missing}, so goroutines are not told apart: \
                 own costs hold, but calls and inclusive costs do not"
            ));
        }
        if is_go {
            go::name_wrappers(&mut pieces);
        }

        // Pieces of one name are one function, as in the profile. Otherwise, a call from one to
        // another would not be known for recursion, and would count twice.
        let mut known = FxHashMap::default();
        let mut spans = Vec::with_capacity(pieces.len());
        for piece in &pieces {
            let function = *known.entry((&piece.name, &piece.scope)).or_insert_with(|| {
                let function = self.add_function(piece.name.clone(), object, piece.offset);
                Function { role: piece.role, toggles: self.is_toggle(piece), ..function }
            });
            spans.push(Span { start: piece.offset, function });
        }
        let (layout, sources) = (Layout { object, spans, is_go }, FxHashMap::default());
        let build_id = elf.build_id().map(ToString::to_string);
        self.objects.push(Object { path, build_id, layout, symbols: Some(symbols), sources });
    }

    fn add_function(&mut self, name: String, object: ObjectId, offset: u64) -> Function {
        self.functions.push(NamedFunction { name, entry: Location::new(object, offset) });
        Function::plain(FunctionId(self.functions.len() as u32 - 1))
    }

    fn is_toggle(&mut self, piece: &pieces::Piece) -> bool {
        let mut toggles = false;
        if !matches!(piece.role, Role::Stub | Role::BindingStub) {
            for (_, matched) in self.toggles.iter_mut().filter(|(it, _)| it.matches(&piece.name)) {
                (*matched, toggles) = (true, true);
            }
        }
        toggles
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
