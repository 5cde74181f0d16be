//! A JavaScript function: its name, its script and the positions in its bytecode.

use std::sync::Arc;

use unspool_profile::Kind;
use unspool_unwind::{FunctionCache, Script};

use super::heap::{Heap, Object, length, small};
use super::map_files::Maps;
use super::owners::Owners;
use super::positions::Positions;
use super::source::Source;
use crate::types::v8::{V8_DEBUG_INFO_SCRIPT, V8_SCRIPT_ID, V8_SHARED_DATA};

pub struct Function {
    /// As `walk.h` makes it. No two functions of an isolate ever have the same.
    pub stamp: u64,
    /// How it is shown where its position is not known.
    start: Script,
    source: Arc<Source>,
    /// By offset in its bytecode.
    positions: Positions,
    bytecode_length: u64,
}

impl Function {
    /// A call of it that stands at this character of its script.
    pub fn at(&self, character: Option<u32>) -> Script {
        match character.and_then(|character| self.source.place(character)) {
            Some(place) => {
                Script { file: place.file, line: Some(place.line), ..self.start.clone() }
            }
            None => self.start.clone(),
        }
    }

    /// A call of it that stands at this offset in its bytecode.
    pub fn in_bytecode(&self, offset: i32) -> Script {
        self.at(self.positions.at(offset).character())
    }

    /// The offset in its bytecode, from the one that the interpreter adds to the array's pointer.
    pub fn bytecode_offset(&self, from_pointer: u64, heap: Heap<'_>) -> Option<i32> {
        let offset = (from_pointer as i64).checked_sub(heap.layout.bytecode_start as i64 - 1)?;
        (-1..self.bytecode_length as i64).contains(&offset).then_some(offset as i32)
    }
}

/// The functions and the scripts that have been read from an isolate.
pub struct Functions {
    maps: Maps,
    functions: FunctionCache<Arc<Function>>,
    sources: FunctionCache<Arc<Source>>,
    owners: Owners,
}

impl Functions {
    pub fn new(maps: Maps) -> Self {
        let (functions, sources, owners) = Default::default();
        Self { maps, functions, sources, owners }
    }

    /// The function that had this pointer and stamp when a sample was taken.
    pub fn stamped(&mut self, shared: u64, stamp: u64, heap: Heap<'_>) -> Option<Arc<Function>> {
        let Self { maps, functions, sources, owners } = self;
        let read = || {
            owners.note(shared);
            let objects = Objects::read(shared, heap).filter(|objects| objects.stamp == stamp)?;
            objects.function(sources, maps, heap)
        };
        functions.get_or_read(shared, stamp, read).cloned()
    }

    /// The pointer and the stamp of the function that has `bytecode`.
    pub fn owner(&mut self, bytecode: u64, heap: Heap<'_>) -> Option<(u64, u64)> {
        let shared = self.owners.of(bytecode, heap)?;
        Some((shared, Objects::read(shared, heap)?.stamp))
    }

    /// The function that has this pointer now.
    pub fn current(&mut self, shared: u64, heap: Heap<'_>) -> Option<Arc<Function>> {
        let Self { maps, functions, sources, .. } = self;
        let objects = Objects::read(shared, heap)?;
        let read = || objects.function(sources, maps, heap);
        functions.get_or_read(objects.shared.address + 1, objects.stamp, read).cloned()
    }
}

struct Objects {
    shared: Object,
    script: Object,
    stamp: u64,
}

/// Values of V8's `FunctionKind`.
const CLASS_CONSTRUCTORS: std::ops::RangeInclusive<u32> = 3..=6;
const MEMBERS: [std::ops::RangeInclusive<u32>; 3] = [7..=10, 14..=17, 20..=23];
const ARROW: u32 = 11;
const FIRST_INITIALIZER: u32 = 24;

impl Objects {
    fn read(shared: u64, heap: Heap<'_>) -> Option<Self> {
        let (layout, types) = (&heap.layout.walker, &heap.layout.types);
        let shared = heap.object_of(shared, types.shared)?;
        let mut script = heap.object(shared.word(layout.shared_script))?;
        if script.kind == types.debug_info {
            script = heap.object(script.word(V8_DEBUG_INFO_SCRIPT.into()))?;
        }
        let stamp =
            script.word(V8_SCRIPT_ID.into()) | u64::from(shared.half(layout.shared_literal));
        (script.kind == types.script).then_some(Self { shared, script, stamp })
    }

    fn function(
        &self,
        sources: &mut FunctionCache<Arc<Source>>,
        maps: &Maps,
        heap: Heap<'_>,
    ) -> Option<Arc<Function>> {
        let read = || Source::read(&self.script, maps, heap).map(Arc::new);
        let source = sources.get_or_read(self.script.address, self.stamp >> 32, read)?.clone();
        let named = self.shared.word(heap.layout.shared_name);
        let scope = match heap.object_of(named, heap.layout.types.scope_info) {
            Some(scope) => Scope::read(&scope, heap)?,
            // It has no bytecode: it stands for WebAssembly, or its bytecode has been thrown away.
            None => Scope { name: heap.name(named), start: self.uncompiled_start(heap) },
        };
        let place = scope.start.and_then(|start| source.place(start));
        let line = place.as_ref().map(|place| place.line);
        let start = Script {
            kind: Kind::JavaScript,
            function: self.name(scope, &source, heap).into(),
            file: place.map_or_else(|| source.file.clone(), |place| place.file),
            line,
            first_line: line,
        };
        let bytecode = bytecode(self.shared.word(V8_SHARED_DATA.into()), heap);
        let positions = bytecode.as_ref().map(|it| positions(it, heap)).unwrap_or_default();
        let bytecode_length = bytecode.as_ref().and_then(length).unwrap_or(0);
        let function = Function { stamp: self.stamp, start, source, positions, bytecode_length };
        // The collector may have run meanwhile.
        (Self::read(self.shared.address + 1, heap)?.stamp == self.stamp).then(|| Arc::new(function))
    }

    /// What takes the place of bytecode starts with a name, which its position follows.
    fn uncompiled_start(&self, heap: Heap<'_>) -> Option<u32> {
        let data = heap.object(self.shared.word(V8_SHARED_DATA.into()))?;
        heap.whole_text(data.word(8)).map(|_| data.half(16))
    }

    fn name(&self, scope: Scope, source: &Source, heap: Heap<'_>) -> String {
        let kind = self.shared.half(heap.layout.shared_flags) & 31;
        let Some(start) = scope.start else { return scope.name.unwrap_or("<anonymous>".into()) };
        let Some(name) = scope.name else {
            return match source.place(start) {
                _ if start == 0 && kind != ARROW => "<top level>".into(),
                Some(place) => format!("<anonymous:{}:{}>", place.line, place.column),
                None => "<anonymous>".into(),
            };
        };
        let class = || source.class_around(start, &self.script, heap);
        if CLASS_CONSTRUCTORS.contains(&kind) {
            return format!("new {}", class().unwrap_or(name));
        }
        // From V8 13, what sets a class's fields has the name of the class.
        if kind >= FIRST_INITIALIZER && !name.starts_with('<') {
            return format!("{name}.<initializer>");
        }
        let name = source.original_name(&name, start).unwrap_or(name);
        match MEMBERS.iter().any(|kinds| kinds.contains(&kind)).then(class).flatten() {
            Some(class) => format!("{class}.{name}"),
            None => name,
        }
    }
}

/// The bytecode that a function's data, or Sparkplug's code, leads to.
pub fn bytecode(mut data: u64, heap: Heap<'_>) -> Option<Object> {
    let types = &heap.layout.types;
    for _ in 0..3 {
        let object = heap.object(data)?;
        data = match object.kind {
            kind if kind == types.bytecode => return Some(object),
            kind if kind == types.code => object.word(heap.layout.code.data),
            kind if kind == types.interpreter_data => object.word(8),
            _ => return None,
        };
    }
    None
}

pub fn positions(bytecode: &Object, heap: Heap<'_>) -> Positions {
    let table = heap.byte_array(bytecode.word(heap.layout.bytecode_positions));
    Positions::parse(&table.unwrap_or_default(), heap.layout.major)
}

/// What a function's `ScopeInfo` says.
struct Scope {
    /// Its own, or else one that the parser has inferred from an assignment.
    name: Option<String>,
    /// The position of its parameters.
    start: Option<u32>,
}

impl Scope {
    /// After three counts come the parts below, each only if its flag is set.
    fn read(scope: &Object, heap: Heap<'_>) -> Option<Self> {
        const MAX_INLINE_NAMES: u64 = 75;
        let is_new = heap.layout.major >= 13;
        let flags = if is_new { scope.half(8) } else { small(scope.word(8)) as u32 };
        let is_set = |bit: u32, width: u32| flags >> bit & ((1 << width) - 1) != 0;
        let is_module = flags & 15 == if is_new { 5 } else { 3 };
        let locals = u64::try_from(small(scope.word(24))).ok()?;

        let positions_first = 2 * u64::from(is_new);
        let module_count = u64::from(is_module && heap.layout.major >= 12);
        let names = if locals < MAX_INLINE_NAMES { locals } else { 1 };
        let saved_class = u64::from(is_set(10, 1));
        let own = 4 + positions_first + module_count + names + locals + saved_class;
        let inferred = own + 2 * u64::from(is_set(12, 2));
        let positions = if is_new { 4 } else { inferred + u64::from(is_set(14, 1)) };

        let word = |index: u64| heap.word(scope.address + 8 * index);
        let name = |index, is_there: bool| heap.name(word(index).filter(|_| is_there)?);
        let name = name(own, is_set(12, 2)).or_else(|| name(inferred, is_set(14, 1)));
        // The top of a CommonJS module is a function whose wrapper lies before the script.
        Some(Self { name, start: Some(small(word(positions)?).max(0) as u32) })
    }
}
