//! A mapped file and its rules, which are compiled when first needed.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashMap;
use unspool_binary::{Binary, DebugSearch, Elf, ElfAddress};

use crate::cfi::{FrameSection, Shapes, Sink};
use crate::table::{CHUNK_BITS, Filler, Rules};
use crate::{Chunk, ChunkIndex, End, Reason, Rule, RuleId, infer};

/// Tells modules apart. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleId(u64);

/// An executable file, shared by every process that maps it.
pub struct Module {
    id: ModuleId,
    binary: Binary,
    tables: Mutex<Tables>,
    attachment: Box<dyn Any + Send + Sync>,
}

/// Unwind information in a runtime's own form.
pub trait RuleSource: Send {
    /// Gives `sink` the rules for `range`. Where two overlap, the first holds.
    fn compile(&self, elf: &Elf, range: Range<ElfAddress>, sink: Sink<'_>);
}

#[derive(Default)]
struct Tables {
    /// In order of preference. Found on first use.
    sections: Option<Vec<FrameSection>>,
    /// One for each section.
    shapes: Vec<Shapes>,
    /// Preferred to the sections.
    sources: Vec<Box<dyn RuleSource>>,
    /// Dropped once it has failed to find a `.debug_frame`.
    search: Option<Arc<DebugSearch>>,
    /// Whether the last of the sections is the one that it found.
    has_debug_file: bool,
    /// Rules that take the place of the file's own.
    corrections: Vec<(Range<ElfAddress>, Rule)>,
    rules: Rules,
    /// Each chunk, with the revision at which it last changed.
    chunks: FxHashMap<ChunkIndex, (Chunk, u64)>,
    revision: u64,
}

impl Module {
    /// The module for `binary`. Reads nothing yet.
    ///
    /// A separate debug file can hold a `.debug_frame`. `search` is asked for one only if a walk
    /// meets code that the file itself does not describe.
    pub fn new(binary: Binary, search: Option<Arc<DebugSearch>>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = ModuleId(NEXT.fetch_add(1, Ordering::Relaxed));
        Self {
            id,
            binary,
            tables: Mutex::new(Tables { search, ..Tables::default() }),
            attachment: Box::new(()),
        }
    }

    /// Its identity.
    pub fn id(&self) -> ModuleId {
        self.id
    }

    /// The file, and where it lies.
    pub fn binary(&self) -> &Binary {
        &self.binary
    }

    /// The file's contents.
    pub fn elf(&self) -> &Arc<Elf> {
        &self.binary.elf
    }

    /// The rule that the file's own unwind information gives for `address`.
    pub fn described_rule(&self, address: ElfAddress) -> Option<Rule> {
        self.tables().find(self.elf(), address)
    }

    /// The rule for `address`, which lies one byte before a return address if `in_call`. Where the
    /// file gives none, one is inferred from the code and added to the tables.
    pub fn rule(&self, address: ElfAddress, in_call: bool) -> Rule {
        let mut tables = self.tables();
        if let Some(rule) = tables.find(self.elf(), address) {
            return rule;
        }
        if tables.add_debug_file(&self.binary)
            && let Some(rule) = tables.find(self.elf(), address)
        {
            return rule;
        }
        let rule = infer::rule(self.elf(), address.plus(in_call.into()), in_call);
        let rule = rule.unwrap_or(Rule::ending(End::Incomplete(Reason::NoUnwindInfo)));
        tables.add(address, rule);
        rule
    }

    /// The numbers of the chunks from its first executable byte to its last. There are none if
    /// those are over 4 GiB apart, which means that its headers are damaged.
    pub fn code_chunks(&self) -> Range<u64> {
        let code = || self.elf().segments().iter().filter(|segment| segment.executable);
        let start = code().map(|segment| segment.address).min().unwrap_or_default();
        let end = code().map(|segment| segment.addresses().end).max().unwrap_or_default();
        let chunks = ChunkIndex::of(start).0..ChunkIndex::of(end).0 + 1;
        if chunks.end - chunks.start > 1 << (32 - CHUNK_BITS) { 0..0 } else { chunks }
    }

    /// A number that changes whenever the chunk's rows do. Compiles the chunk if need be.
    pub fn revision(&self, index: ChunkIndex) -> u64 {
        self.tables().chunk(self.elf(), index).1
    }

    /// A copy of a chunk's rows. Compiles the chunk if need be.
    pub fn chunk(&self, index: ChunkIndex) -> Chunk {
        self.tables().chunk(self.elf(), index).0.clone()
    }

    /// The rule that a row names.
    pub fn rule_by_id(&self, id: RuleId) -> Option<Rule> {
        self.tables().rules.get(id)
    }

    /// How much memory [`Self::shed`] would free.
    pub fn table_bytes(&self) -> usize {
        let tables = self.tables();
        let rows = tables.chunks.values().map(|(chunk, _)| chunk.heap_bytes());
        let sections = tables.sections.iter().flatten().map(FrameSection::heap_bytes);
        rows.chain(sections).chain(tables.shapes.iter().map(Shapes::heap_bytes)).sum()
    }

    /// Frees its rows and indexes, which are made again when needed. Each [`RuleId`] keeps its
    /// meaning, and each chunk gets a new revision.
    pub fn shed(&self) {
        let mut tables = self.tables();
        (tables.sections, tables.has_debug_file) = (None, false);
        (tables.chunks, tables.shapes) = Default::default();
    }

    /// This module, keeping what a crate above this one has found in the file.
    pub fn with_attachment(self, attachment: impl Any + Send + Sync) -> Self {
        Self { attachment: Box::new(attachment), ..self }
    }

    /// What it keeps, if that is a `T`.
    pub fn attachment<T: Any>(&self) -> Option<&T> {
        self.attachment.downcast_ref()
    }

    /// The addresses of the functions whose size is one of `sizes`, by their unwind information.
    pub fn functions_of_size(&self, sizes: Range<u64>) -> Vec<Range<ElfAddress>> {
        let Tables { sections, .. } = &mut *self.tables();
        let sections = sections.get_or_insert_with(|| own_sections(self.elf())).iter();
        sections
            .filter_map(|section| section.functions_of_size(self.elf(), &sizes))
            .flatten()
            .collect()
    }

    /// Overrides the file's unwind information, where a runtime knows that to be wrong.
    pub fn correct(&self, rules: impl IntoIterator<Item = (Range<ElfAddress>, Rule)>) {
        let mut tables = self.tables();
        tables.corrections.extend(rules);
        tables.chunks.clear();
    }

    /// Adds a runtime's own unwind information, which is preferred to the file's.
    pub fn add_source(&self, source: impl RuleSource + 'static) {
        let mut tables = self.tables();
        tables.sources.push(Box::new(source));
        tables.chunks.clear();
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

fn own_sections(elf: &Elf) -> Vec<FrameSection> {
    let eh_frame = FrameSection::eh_frame(elf);
    // Go's `.debug_frame` only repeats its table, and is costly to unpack.
    let is_pure_go = elf.go_table().is_some() && eh_frame.is_none();
    let debug_frame = (!is_pure_go).then(|| FrameSection::debug_frame(elf));
    eh_frame.into_iter().chain(debug_frame.flatten()).collect()
}

impl Tables {
    fn find(&mut self, elf: &Elf, address: ElfAddress) -> Option<Rule> {
        let id = self.chunk(elf, ChunkIndex::of(address)).0.find(address);
        self.rules.get(id)
    }

    fn chunk(&mut self, elf: &Elf, index: ChunkIndex) -> &(Chunk, u64) {
        self.chunks.entry(index).or_insert_with(|| {
            let sections = self.sections.get_or_insert_with(|| own_sections(elf));
            let mut chunk = Chunk::new(index);
            let mut fill = |addresses, rule| chunk.fill(addresses, self.rules.intern(rule));
            for (addresses, rule) in &self.corrections {
                fill(addresses.clone(), *rule);
            }
            for source in &self.sources {
                source.compile(elf, index.addresses(), &mut fill);
            }
            self.shapes.resize_with(sections.len(), Shapes::default);
            for (section, shapes) in sections.iter().zip(&mut self.shapes) {
                section.compile(elf, shapes, Filler { chunk: &mut chunk, rules: &mut self.rules });
            }
            chunk.shrink();
            self.revision += 1;
            (chunk, self.revision)
        })
    }

    /// Returns whether that gave it a section that it lacked.
    fn add_debug_file(&mut self, binary: &Binary) -> bool {
        let Some(search) = self.search.as_ref().filter(|_| !self.has_debug_file) else {
            return false;
        };
        match search.debug_file(binary).and_then(|file| FrameSection::debug_frame(&file.elf)) {
            Some(section) => {
                self.sections.get_or_insert_default().push(section);
                self.has_debug_file = true;
                self.chunks.clear();
            }
            None => self.search = None,
        }
        self.has_debug_file
    }

    fn add(&mut self, address: ElfAddress, rule: Rule) {
        if let Some((chunk, revision)) = self.chunks.get_mut(&ChunkIndex::of(address)) {
            chunk.fill(address..address.plus(1), self.rules.intern(rule));
            self.revision += 1;
            *revision = self.revision;
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.binary.path).finish()
    }
}
