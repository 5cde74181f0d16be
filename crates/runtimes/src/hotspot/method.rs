//! Java methods: their names, files and lines.
//!
//! ```text
//! Method ─► ConstMethod ─► ConstantPool ─► InstanceKlass ─► Symbol, the class's name
//!           bytecode,      Symbols, among them
//!           line table     the method's name and the file's
//! ```

use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_profile::Kind;
use unspool_target::Memory;
use unspool_unwind::{FunctionCache, Script, mix};

use super::lines::Lines;
use super::names;
use super::numbers::Numbers;
use super::tables::{Field, Tables};

/// A line table has at most 65,535 rows of seven bytes.
const MAX_LINE_TABLE_BYTES: u64 = 7 << 16;
const HAS_LINE_TABLE: u64 = 1;
/// About how much memory the cache of one process takes.
const CACHE_BYTES: usize = 1 << 20;

pub struct Method {
    name: Arc<str>,
    file: Option<Arc<str>>,
    lines: Lines,
    code_size: u32,
}

impl Method {
    /// A call of it that stands at `index` in its bytecode. Past the end, the line is not known.
    pub fn at(&self, index: u32) -> Script {
        Script {
            kind: Kind::Java,
            function: self.name.clone(),
            file: self.file.clone(),
            line: self.lines.at(index).filter(|_| index < self.code_size),
            first_line: self.lines.at(0),
        }
    }
}

/// Where the names in a class's constant pool are.
#[derive(Clone, Copy)]
pub struct Symbols {
    length: Field,
    body: u64,
    pool_bytes: u64,
}

impl Symbols {
    pub fn new(tables: &Tables<'_>) -> Option<Self> {
        Some(Self {
            length: tables.field("Symbol::_length")?,
            body: tables.offset("Symbol::_body")?,
            pool_bytes: tables.size("ConstantPool")?,
        })
    }

    pub fn in_pool(self, memory: &dyn Memory, pool: u64, index: u64) -> Option<String> {
        let slot = ProcessAddress(pool).plus(self.pool_bytes).plus(8 * index);
        // Before JDK 9, the lowest bit can be a flag.
        self.text(memory, memory.read_u64(slot)? & !1)
    }

    fn text(self, memory: &dyn Memory, symbol: u64) -> Option<String> {
        let mut bytes = vec![0; usize::from(self.length.read(memory, symbol)? as u16)];
        memory.read(ProcessAddress(symbol).plus(self.body), &mut bytes)?;
        Some(names::text(&bytes))
    }
}

pub struct MethodLayout {
    release: u32,
    pub constant: Field,
    pub pool: Field,
    pub code_size: Field,
    pub holder: Field,
    pub class_name: Field,
    /// The size of a `ConstMethod`, which its bytecode follows.
    pub constant_bytes: u64,
    /// See `symbol_mask` in `types.h`.
    pub symbol_mask: u64,
    size_in_words: Field,
    flags: Field,
    name_index: Field,
    /// It is in the pool or, before JDK 15, in the class.
    file_index: Field,
    is_file_in_pool: bool,
    class_pool: Field,
    symbols: Symbols,
}

/// What leads from a `Method` to its names.
struct Parts {
    constant: u64,
    pool: u64,
    class: u64,
    class_name: u64,
    /// As `hotspot_emit_method` in `callers.h` makes it, with the hash of the name and without.
    stamps: [u64; 2],
}

impl MethodLayout {
    pub fn new(tables: &Tables<'_>, release: u32) -> Option<Self> {
        let in_pool = tables.field("ConstantPool::_source_file_name_index");
        // A symbol's count of references is the one part of it that changes.
        let count = tables.any(&["Symbol::_refcount", "Symbol::_hash_and_refcount"]);
        let count = count.or_else(|| tables.field("Symbol::_length_and_refcount"))?.at;
        Some(Self {
            release,
            constant: tables.field("Method::_constMethod")?,
            pool: tables.field("ConstMethod::_constants")?,
            code_size: tables.field("ConstMethod::_code_size")?,
            holder: tables.field("ConstantPool::_pool_holder")?,
            class_name: tables.field("Klass::_name")?,
            constant_bytes: tables.size("ConstMethod")?,
            symbol_mask: !0xffff_u64.checked_shl(8 * u32::from(count as u8))?,
            size_in_words: tables.field("ConstMethod::_constMethod_size")?,
            flags: tables.any(&["ConstMethod::_flags._flags", "ConstMethod::_flags"])?,
            name_index: tables.field("ConstMethod::_name_index")?,
            file_index: in_pool.or(tables.field("InstanceKlass::_source_file_name_index"))?,
            is_file_in_pool: in_pool.is_some(),
            class_pool: tables.field("InstanceKlass::_constants")?,
            symbols: Symbols::new(tables)?,
        })
    }

    fn parts(&self, memory: &dyn Memory, method: u64) -> Option<Parts> {
        let constant = self.constant.read(memory, method)?;
        let indices = memory.read_u64(ProcessAddress(constant).plus(self.code_size.at))?;
        let pool = self.pool.read(memory, constant)?;
        let class = self.holder.read(memory, pool)?;
        let class_name = self.class_name.read(memory, class)?;
        let hash = memory.read_u64(ProcessAddress(class_name))? & self.symbol_mask;
        let stamp = mix(mix(constant, indices << 16), class_name);
        Some(Parts { constant, pool, class, class_name, stamps: [mix(stamp, hash), mix(stamp, 0)] })
    }

    fn method(&self, memory: &dyn Memory, parts: &Parts) -> Option<Method> {
        let &Parts { constant, pool, class, .. } = parts;
        let name = self.symbols.in_pool(memory, pool, self.name_index.read(memory, constant)?)?;
        // The method's own pool may be an old one, or one that the JVM has made up.
        let pool = self.class_pool.read(memory, class)?;
        let holder = if self.is_file_in_pool { pool } else { class };
        let file = match self.file_index.read(memory, holder)? {
            0 => None,
            index => Some(self.symbols.in_pool(memory, pool, index)?),
        };
        let class_name = self.symbols.text(memory, parts.class_name)?;
        let code_size = self.code_size.read(memory, constant)?;
        let lines = self.lines(memory, constant, code_size)?;
        let name = names::qualified(&class_name, &name, file.as_deref()).into();
        Some(Method { name, file: file.map(Arc::from), lines, code_size: code_size as u32 })
    }

    fn lines(&self, memory: &dyn Memory, constant: u64, code_size: u64) -> Option<Lines> {
        if self.flags.read(memory, constant)? & HAS_LINE_TABLE == 0 {
            return Some(Lines::default());
        }
        let start = self.constant_bytes.checked_add(code_size)?;
        let size = self.size_in_words.read(memory, constant)?.checked_mul(8)?.checked_sub(start)?;
        let mut table = vec![0; size.min(MAX_LINE_TABLE_BYTES) as usize];
        memory.read(ProcessAddress(constant).plus(start), &mut table)?;
        Lines::parse(Numbers::new(&table, self.release))
    }
}

/// The methods that have been read from one process.
pub struct Methods {
    pub layout: MethodLayout,
    cache: FunctionCache<Arc<Method>>,
}

impl Methods {
    pub fn new(layout: MethodLayout) -> Self {
        Self { layout, cache: FunctionCache::within(CACHE_BYTES, |method| 256 + method.name.len()) }
    }

    /// The method that was at `address` when the walker gave it `stamp`.
    pub fn stamped(&mut self, memory: &dyn Memory, address: u64, stamp: u64) -> Option<&Method> {
        let read = || {
            let parts =
                self.layout.parts(memory, address).filter(|it| it.stamps.contains(&stamp))?;
            self.layout.method(memory, &parts).map(Arc::new)
        };
        Some(self.cache.get_or_read(address, stamp, read)?)
    }

    /// The method that is at `address` now.
    pub fn current(&mut self, memory: &dyn Memory, address: u64) -> Option<Arc<Method>> {
        let parts = self.layout.parts(memory, address)?;
        let read = || self.layout.method(memory, &parts).map(Arc::new);
        self.cache.get_or_read(address, parts.stamps[0], read).cloned()
    }
}
