//! The code that V8 has compiled, found by an address in it.
//!
//! A function's current code is often not what its frame runs. So the search goes back from the
//! address, to the header of the object that holds the instructions.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use unspool_binary::Elf;
use unspool_unwind::{CodeAddress, FunctionCache, mix};

use super::body::Body;
use super::builtins::BytecodeSizes;
use super::function::{Function, Functions};
use super::heap::{Heap, Object};

/// Instructions start at a multiple of this.
const ALIGNMENT: u64 = 32;
/// The most that one function's code is expected to take.
const MAX_CODE_BYTES: u64 = 8 << 20;
/// The copies of a process's code are dropped when they take more than this.
const MAX_CACHED_BYTES: usize = 32 << 20;
/// Where `Code` has the address of its first instruction.
const CODE_START: u64 = 40;

pub struct Compiled {
    pub start: u64,
    pub instructions: Vec<u8>,
    /// Changes when other code takes its place, and when the collector moves its parts.
    pub stamp: u64,
    pub role: Role,
}

pub enum Role {
    Function(Body),
    /// With the pointers by which its regular expression can hold it, and its name once known.
    Regexp([u64; 2], OnceLock<Arc<str>>),
    /// A wrapper between JavaScript and something else.
    Stub,
}

impl Compiled {
    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.instructions.len() as u64
    }

    /// The bytes at `address`. Those past its end are zeros.
    pub fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let rest = self.instructions.get(address.checked_sub(self.start)? as usize..)?;
        Some(std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)))
    }

    /// Whether a sample that has `digest` for `address` could have been taken in this code.
    /// `v8_code_digest` in `walk.h` makes that.
    pub fn fits(&self, address: CodeAddress, digest: u16) -> bool {
        let code = match address {
            CodeAddress::Instruction(at) => self.bytes(at.0).map(u16::from_le_bytes).map(u64::from),
            CodeAddress::Return(at) => self.bytes(at.0 - 4).map(u32::from_le_bytes).map(u64::from),
        };
        let is_last_byte = matches!(address, CodeAddress::Instruction(at) if !self.holds(at.0 + 1));
        is_last_byte || code.is_some_and(|code| mix(address.raw().0, code) as u16 == digest)
    }
}

/// What has been read of a process's code.
#[derive(Default)]
pub struct Codes {
    by_start: BTreeMap<u64, Arc<Compiled>>,
    bytes: usize,
    /// The map of every object that holds instructions.
    map: Option<u64>,
    /// Addresses around which a search has found nothing, with their digests.
    vain: FunctionCache<()>,
}

/// What reading code takes.
pub struct Reader<'a> {
    pub heap: Heap<'a>,
    pub functions: &'a mut Functions,
    pub elf: &'a Elf,
    pub sizes: &'a OnceLock<Option<BytecodeSizes>>,
}

impl Codes {
    /// The code that was last seen around `address`.
    pub fn known(&self, address: u64) -> Option<Arc<Compiled>> {
        let (_, code) = self.by_start.range(..=address).next_back()?;
        code.holds(address).then(|| code.clone())
    }

    /// The code that is around `address` now, or that was when the process ended. `is_stale` has
    /// its instructions read again.
    pub fn current(
        &mut self,
        address: u64,
        digest: u16,
        is_stale: bool,
        reader: &mut Reader<'_>,
    ) -> Option<Arc<Compiled>> {
        let (heap, known) = (reader.heap, self.known(address));
        let around = |code: &Object| {
            address.wrapping_sub(code.word(CODE_START)) < code.half(heap.layout.code.size).into()
        };
        let same_start =
            known.as_ref().and_then(|known| self.headed(known.start, heap)).filter(around);
        let search = || {
            let mut found = None;
            let mut vain = std::mem::take(&mut self.vain);
            vain.get_or_read(address, digest.into(), || {
                found = self.search(address, heap);
                found.is_none().then_some(())
            });
            self.vain = vain;
            found.filter(around)
        };
        let Some(code) = same_start.or_else(search) else {
            return known.filter(|_| heap.word(address & !7).is_none());
        };
        let stamp = code.words().take(6).fold(code.address, mix);
        if let Some(known) = known.filter(|known| known.stamp == stamp && !is_stale) {
            return Some(known);
        }
        let compiled = Arc::new(reader.compiled(&code, stamp)?);
        self.keep(compiled.clone());
        Some(compiled)
    }

    fn keep(&mut self, code: Arc<Compiled>) {
        let end = code.start + code.instructions.len() as u64;
        let before = self.by_start.range(..end).rev().map(|(_, old)| old);
        let covered = before.take_while(|old| old.start >= code.start || old.holds(code.start));
        for start in covered.map(|old| old.start).collect::<Vec<_>>() {
            self.by_start.remove(&start);
        }
        let tables = if let Role::Function(body) = &code.role { body.heap_bytes() } else { 0 };
        self.bytes += code.instructions.len() + tables;
        if self.bytes > MAX_CACHED_BYTES {
            (self.by_start, self.bytes) = Default::default();
        }
        self.by_start.insert(code.start, code);
    }

    fn search(&mut self, address: u64, heap: Heap<'_>) -> Option<Object> {
        const PAGE: u64 = 4096;
        let header = heap.layout.code.header;
        let mut end = address / ALIGNMENT * ALIGNMENT;
        while address - end < MAX_CODE_BYTES {
            // A header lies in one page, and the page before may not be mapped.
            let page = end.checked_sub(1)? / PAGE * PAGE;
            let words = heap.words(page, (end - page) / 8)?;
            for start in (page + ALIGNMENT..=end).rev().step_by(ALIGNMENT as usize) {
                if let Some(&[map, code, ..]) =
                    words.get((start - page).checked_sub(header)? as usize / 8..)
                    && let Some(code) = self.check(start, map, code, heap)
                {
                    return Some(code);
                }
            }
            // V8 reserves far more than it uses.
            if words.len() as u64 == PAGE / 8 && words.iter().all(|&word| word == 0) {
                break;
            }
            end = page;
        }
        None
    }

    /// The `Code` whose instructions begin at `start`.
    fn headed(&mut self, start: u64, heap: Heap<'_>) -> Option<Object> {
        let words = heap.words(start - heap.layout.code.header, 2)?;
        self.check(start, words[0], words[1], heap)
    }

    fn check(&mut self, start: u64, map: u64, code: u64, heap: Heap<'_>) -> Option<Object> {
        let types = &heap.layout.types;
        let is_map = |map: u64| map >> 48 == 0 && heap.kind_by_map(map) == Some(types.instructions);
        if code & 7 != 1 || !self.map.map_or_else(|| is_map(map), |known| known == map) {
            return None;
        }
        let code =
            heap.object_of(code, types.code).filter(|code| code.word(CODE_START) == start)?;
        self.map = Some(map);
        Some(code)
    }
}

impl Reader<'_> {
    fn compiled(&mut self, code: &Object, stamp: u64) -> Option<Compiled> {
        let (heap, layout) = (self.heap, &self.heap.layout.code);
        let (start, size) = (code.word(CODE_START), u64::from(code.half(layout.size)));
        let whole = size + u64::from(code.half(layout.size + 4));
        let mut instructions = heap.bytes(start, (whole <= MAX_CODE_BYTES).then_some(whole)?)?;
        let metadata = instructions.split_off(size as usize);
        let kind = code.half(layout.flags) & 15;
        let role = match kind.checked_sub(layout.kind_baseline) {
            Some(0) => Role::Function(Body::baseline(code, self)?),
            Some(tier @ (1 | 2)) => {
                Role::Function(Body::optimized(code, &instructions, &metadata, tier == 1, self)?)
            }
            // From V8 12, it can be held through a wrapper.
            _ if kind == layout.kind_regexp => {
                Role::Regexp([code.address + 1, code.word(24)], OnceLock::new())
            }
            _ => Role::Stub,
        };
        // The collector may have run meanwhile.
        let again = heap.object(code.address + 1)?;
        again.words().take(6).eq(code.words().take(6)).then_some(Compiled {
            start,
            instructions,
            stamp,
            role,
        })
    }

    /// From V8 13, the pointer can lead to a wrapper.
    pub fn function(&mut self, pointer: u64) -> Option<Arc<Function>> {
        let direct = self.functions.current(pointer, self.heap);
        direct.or_else(|| self.functions.current(self.heap.object(pointer)?.word(8), self.heap))
    }
}
