//! The kernel's copy of mappings and rules, which `bpf/tables.h` reads. It is only a cache: what
//! it lacks is a miss, and user space finishes that walk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use rustc_hash::FxHashMap;
use unspool_unwind::{
    AddressSpace, ChunkIndex, Code, End, Frame, Module, ModuleId, Reason, Rule, RuleId,
};
use zerocopy::IntoBytes;

use super::arena::{Arena, Full};
use crate::events::Toll;
use crate::shared::{Region, Space};

/// A file of up to this many chunks is loaded as soon as it is mapped.
const LOAD_WHEN_MAPPED: u64 = 4;
/// No more than this many are loaded so in one go. A program with dozens of libraries would
/// otherwise keep its samples waiting, while the functions of its scripts come and go.
const LOAD_AT_ONCE: u64 = 12;
/// One of up to this many is loaded whole at its first miss. Every stack runs through the program
/// and the C library, which counts as one, so those do not wait for a miss.
const LOAD_AT_FIRST_MISS: u64 = 32;
/// A larger one is loaded whole once its chunks' first misses have cost as much as that would. Costs are counted
/// in bytes of copied stack: loading a chunk takes about as long as dealing with this many.
const CHUNK_COST: u64 = 128 << 10;
/// What a miss costs besides its copy.
const MISS_COST: u64 = 16 << 10;
/// A file is also loaded whole after this many misses that put a stack at risk.
const RISKY_MISSES: u64 = 16;

pub struct Tables {
    pub arena: Arena,
    spaces: MapHandle,
    files: FxHashMap<ModuleId, File>,
    /// The regions of each process, and where they lie in the arena.
    published: FxHashMap<u32, (Vec<Region>, u32)>,
    /// Chunks to load ahead of need.
    ahead: VecDeque<(Weak<Module>, Range<u64>)>,
    /// What is left of [`LOAD_AT_ONCE`].
    allowance: u64,
    /// Whether only the chunks that samples have needed are loaded.
    is_frugal: bool,
}

struct File {
    module: Weak<Module>,
    chunks: Range<u64>,
    /// The offset of the words that lead to its chunks.
    directory: u32,
    /// The revision of each chunk that is loaded.
    loaded: FxHashMap<ChunkIndex, u64>,
    /// The arena's number for each of the file's rules, or zero.
    rule_numbers: Vec<u16>,
    /// What its misses have cost so far.
    toll: u64,
    is_queued: bool,
}

impl Tables {
    pub fn new(arena: Arena, spaces: MapHandle, is_frugal: bool) -> Self {
        let (files, published) = (FxHashMap::default(), FxHashMap::default());
        Self { arena, spaces, files, published, ahead: VecDeque::new(), allowance: 0, is_frugal }
    }

    pub fn publish(&mut self, pid: u32, space: &AddressSpace, as_of: u64) {
        if space.regions().is_empty() {
            return self.forget(pid);
        }
        self.allowance = if self.is_frugal { 0 } else { LOAD_AT_ONCE };
        self.or_clear(|tables| {
            let regions = space.regions().iter().map(|region| tables.region(region));
            let regions: Vec<_> = regions.collect::<Result<_, _>>()?;
            let offset = match tables.published.get(&pid) {
                Some((old, offset)) if *old == regions => *offset,
                _ => tables.arena.add(&regions)?,
            };
            let (epoch, region_count) = (tables.arena.epoch(), regions.len() as u32);
            let space = Space { as_of, epoch, regions: offset, region_count };
            // If the map is full, this process keeps missing.
            let _ = tables.spaces.update(pid.as_bytes(), space.as_bytes(), MapFlags::ANY);
            tables.published.insert(pid, (regions, offset));
            Ok(())
        });
    }

    pub fn forget(&mut self, pid: u32) {
        self.published.remove(&pid);
        let _ = self.spaces.delete(pid.as_bytes());
    }

    /// Loads the rules that these frames used.
    pub fn learn(&mut self, space: &AddressSpace, frames: &[Frame], toll: Toll) {
        let mut last = None;
        for (depth, frame) in frames.iter().enumerate() {
            // The frame of a signal trampoline was looked up one byte earlier than it is shown.
            let raw = frame.address().raw();
            for address in [raw.plus(u64::MAX), raw] {
                let place = space.region(address).and_then(|region| region.in_module(address));
                let Some((module, address)) = place else { continue };
                let chunk = ChunkIndex::of(address);
                if last.replace((module.id(), chunk)) != Some((module.id(), chunk)) {
                    // The first frame is the one that the kernel lacked.
                    let toll = Some(toll).filter(|_| depth == 0);
                    self.or_clear(|tables| tables.load_missed(module, chunk, toll));
                }
            }
        }
    }

    /// Queues every chunk of a process's files, the smallest file first.
    pub fn queue_whole(&mut self, space: &AddressSpace) {
        let modules =
            space.regions().iter().filter_map(|region| region.in_module(region.range.start));
        let mut files: Vec<_> =
            modules.map(|(module, _)| (Arc::downgrade(module), module.code_chunks())).collect();
        files.sort_by_key(|(_, chunks)| chunks.end - chunks.start);
        self.ahead.extend(files);
    }

    /// Forgets the files that have been closed. Their rows stay until the arena is emptied.
    pub fn trim(&mut self) {
        self.files.retain(|_, file| file.module.strong_count() > 0);
    }

    /// Loads a few chunks ahead of need. Returns whether more are queued.
    pub fn work_ahead(&mut self) -> bool {
        for _ in 0..8 {
            let Some((module, chunks)) = self.ahead.front_mut() else { break };
            match (module.upgrade(), chunks.next()) {
                // What was never needed must not push out what is.
                (Some(module), Some(chunk)) if self.arena.has_spare_room() => {
                    self.or_clear(|tables| tables.load(&module, ChunkIndex(chunk)).map(drop));
                }
                _ => drop(self.ahead.pop_front()),
            }
        }
        self.has_work_ahead()
    }

    pub fn has_work_ahead(&self) -> bool {
        !self.ahead.is_empty()
    }

    fn or_clear(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Full>) {
        if work(self).is_err() {
            tracing::debug!("the kernel's tables are full, and start again");
            self.arena.clear();
            self.files.clear();
            self.published.clear();
            self.ahead.clear();
        }
    }

    fn region(&mut self, region: &unspool_unwind::Region) -> Result<Region, Full> {
        let (start, end) = (region.range.start.0, region.range.end.0);
        let mut whole = |rule| {
            Ok(Region { start, end, base: 0, chunks: 0, rule: self.arena.intern(rule)?.into() })
        };
        match &region.code {
            Code::Generated => whole(Rule::FRAME_POINTER),
            Code::Missing { .. } => whole(Rule::ending(End::Incomplete(Reason::MissingFile))),
            Code::File { module, bias } => {
                let file = self.file(module)?;
                let base = ChunkIndex(file.chunks.start).addresses().start.0.wrapping_add(*bias);
                Ok(Region { start, end, base, chunks: file.directory, rule: 0 })
            }
        }
    }

    fn file(&mut self, module: &Arc<Module>) -> Result<&mut File, Full> {
        if !self.files.contains_key(&module.id()) {
            let chunks = module.code_chunks();
            let count = chunks.end - chunks.start;
            let is_queued =
                !self.is_frugal && count <= LOAD_AT_FIRST_MISS && module.elf().is_program();
            if is_queued {
                self.ahead.push_back((Arc::downgrade(module), chunks.clone()));
            }
            let file = File {
                module: Arc::downgrade(module),
                directory: if count == 0 {
                    0
                } else {
                    self.arena.add(&vec![0u32; count as usize])?
                },
                chunks: chunks.clone(),
                loaded: FxHashMap::default(),
                rule_numbers: Vec::new(),
                toll: 0,
                is_queued,
            };
            self.files.insert(module.id(), file);
            if count <= LOAD_WHEN_MAPPED.min(self.allowance) {
                self.allowance -= count;
                chunks.map(ChunkIndex).try_for_each(|chunk| self.load(module, chunk).map(drop))?;
            }
        }
        self.files.get_mut(&module.id()).ok_or(Full)
    }

    fn load_missed(
        &mut self,
        module: &Arc<Module>,
        chunk: ChunkIndex,
        toll: Option<Toll>,
    ) -> Result<(), Full> {
        let is_new = self.load(module, chunk)?;
        // Any other miss would come again with the whole file loaded.
        if self.is_frugal || !(is_new || matches!(toll, Some(Toll::Stack))) {
            return Ok(());
        }
        let file = self.file(module)?;
        let chunks = file.chunks.clone();
        let count = chunks.end - chunks.start;
        let whole = count * CHUNK_COST;
        file.toll += match toll {
            None => 0,
            Some(Toll::Copy(bytes)) => MISS_COST + bytes as u64,
            Some(Toll::Risk) => whole / RISKY_MISSES,
            Some(Toll::Stack) => whole,
        };
        let is_due = count <= LOAD_AT_FIRST_MISS
            || file.toll + file.loaded.len() as u64 * CHUNK_COST >= whole;
        if is_due && !std::mem::replace(&mut file.is_queued, true) {
            self.ahead.push_back((Arc::downgrade(module), chunks));
        }
        Ok(())
    }

    /// Makes sure that a chunk is loaded as it now stands. Returns whether it had to be written.
    fn load(&mut self, module: &Arc<Module>, index: ChunkIndex) -> Result<bool, Full> {
        self.file(module)?;
        let file = self.files.get_mut(&module.id()).ok_or(Full)?;
        if !file.chunks.contains(&index.0) {
            return Ok(false);
        }
        let revision = module.revision(index);
        if file.loaded.insert(index, revision) == Some(revision) {
            return Ok(false);
        }
        let chunk = module.chunk(index);
        let mut words = Vec::with_capacity(1 + chunk.rows().len());
        words.push(chunk.rows().len() as u32);
        let highest = chunk.rows().iter().map(|row| usize::from(row.rule.0)).max().unwrap_or(0);
        file.rule_numbers.resize(file.rule_numbers.len().max(highest + 1), 0);
        for row in chunk.rows() {
            let id = usize::from(row.rule.0);
            if file.rule_numbers[id] == 0
                && row.rule != RuleId::NONE
                && let Some(rule) = module.rule_by_id(row.rule)
            {
                file.rule_numbers[id] = self.arena.intern(rule)?;
            }
            words.push(u32::from(row.offset) << 16 | u32::from(file.rule_numbers[id]));
        }
        let rows = self.arena.add(&words)?;
        self.arena.set(file.directory + 4 * (index.0 - file.chunks.start) as u32, rows);
        Ok(true)
    }
}
