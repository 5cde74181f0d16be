//! Compiled methods: from a place in their machine code to the calls that it stands for.
//!
//! An `nmethod` has a `PcDesc` for each call and safepoint. That leads to a chain of scopes, one for
//! each inlined call and one for the method itself. A scope has its parent, the number of its
//! method in the `nmethod`'s table, and a place in that method's bytecode.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;
use unspool_target::Memory;
use unspool_unwind::{Reason, Script};

use super::method::{Method, Methods};
use super::numbers::Numbers;
use super::tables::{Field, Tables};

/// No table of a sound `nmethod` is this large.
const MAX_TABLE_BYTES: u64 = 16 << 20;
const NO_SCOPE: u32 = u32::MAX;

/// An address that is the sum of some fields of an `nmethod`, and maybe of its own address.
#[derive(Clone)]
struct Place {
    is_in_blob: bool,
    fields: Vec<Field>,
}

impl Place {
    fn of(&self, memory: &dyn Memory, blob: u64) -> Option<u64> {
        let add = |sum: u64, field: &Field| Some(sum.wrapping_add(field.read(memory, blob)?));
        self.fields.iter().try_fold(if self.is_in_blob { blob } else { 0 }, add)
    }
}

pub struct CompiledLayout {
    release: u32,
    pub compile_id: Field,
    method: Field,
    frame_complete: Field,
    code: Place,
    methods: Place,
    places: Range<Place>,
    scopes: Range<Place>,
    place_bytes: usize,
    place_offset: usize,
    place_scope: usize,
}

impl CompiledLayout {
    pub fn new(tables: &Tables<'_>, release: u32) -> Option<Self> {
        let sum = |is_in_blob, names: &[&str]| {
            let fields = names.iter().map(|name| tables.field(name)).collect::<Option<_>>()?;
            Some(Place { is_in_blob, fields })
        };
        let (inside, outside) = (|name| sum(true, &[name]), |names: &[&str]| sum(false, names));
        let immutable = |name| outside(&["nmethod::_immutable_data", name]);
        let (first_place, first_scope) =
            ("nmethod::_scopes_pcs_offset", "nmethod::_scopes_data_offset");
        let (places, scopes, methods);
        if release < 23 {
            let start = outside(&["CompiledMethod::_scopes_data_begin"]).or(inside(first_scope))?;
            scopes = start..inside(first_place)?;
            places = inside(first_place)?..inside("nmethod::_dependencies_offset")?;
            methods = inside("nmethod::_metadata_offset")?;
        } else {
            places = immutable(first_place)?..immutable(first_scope)?;
            scopes = immutable(first_scope)?..immutable("nmethod::_immutable_data_size")?;
            methods = outside(&["CodeBlob::_mutable_data", "CodeBlob::_relocation_size"])
                .or(sum(true, &["CodeBlob::_data_offset", "nmethod::_metadata_offset"]))?;
        }
        Some(Self {
            release,
            compile_id: tables.field("nmethod::_compile_id")?,
            method: tables.any(&["nmethod::_method", "CompiledMethod::_method"])?,
            frame_complete: tables.field("CodeBlob::_frame_complete_offset")?,
            code: outside(&["CodeBlob::_code_begin"]).or(inside("CodeBlob::_code_offset"))?,
            methods,
            places,
            scopes,
            place_bytes: tables.size("PcDesc").filter(|&size| size != 0)? as usize,
            place_offset: tables.offset("PcDesc::_pc_offset")? as usize,
            place_scope: tables.offset("PcDesc::_scope_decode_offset")? as usize,
        })
    }
}

fn table(range: &Range<Place>, memory: &dyn Memory, blob: u64) -> Option<Vec<u8>> {
    let start = range.start.of(memory, blob)?;
    let size = range.end.of(memory, blob)?.checked_sub(start)?;
    let mut bytes = vec![0; Some(size).filter(|&size| size <= MAX_TABLE_BYTES)? as usize];
    (size == 0 || memory.read(ProcessAddress(start), &mut bytes).is_some()).then_some(bytes)
}

/// The memory of a process that runs on, and a cache of it that serves one stack.
#[derive(Clone, Copy)]
pub struct Memories<'a> {
    pub fresh: &'a dyn Memory,
    pub cached: &'a dyn Memory,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Scope {
    parent: u32,
    /// An index into `Compiled::methods`.
    method: u16,
    index: u16,
}

pub struct Compiled {
    blob: u64,
    compile_id: u64,
    /// Offsets from the blob: where its prologue ends, and each place that has a scope.
    body: u32,
    places: Box<[(u32, u32)]>,
    scopes: Box<[Scope]>,
    /// The method itself, and then those in the `nmethod`'s table. Most are never needed.
    methods: Box<[(u64, OnceCell<Arc<Method>>)]>,
}

impl Compiled {
    /// Reads the `nmethod` at `blob`, if it still has this compile ID.
    pub fn read(layout: &CompiledLayout, memory: Memories<'_>, blob: u64, id: u64) -> Option<Self> {
        let Memories { fresh, cached } = memory;
        let code = layout.code.of(cached, blob)?.wrapping_sub(blob) as u32;
        let body =
            code.wrapping_add_signed((layout.frame_complete.read(cached, blob)? as i16).into());
        let mut scopes = Scopes::new(table(&layout.scopes, cached, blob)?, layout.release);
        let mut places = Vec::new();
        for place in table(&layout.places, cached, blob)?.chunks_exact(layout.place_bytes) {
            let number = |at| Some(u32::from_le_bytes(*place.get(at..)?.first_chunk()?));
            if let scope @ 1.. = number(layout.place_scope)? {
                places.push((code.wrapping_add(number(layout.place_offset)?), scopes.add(scope)?));
            }
        }
        let count = scopes.all.iter().map(|scope| scope.method).max().unwrap_or(0);
        let (own, first) = (layout.method.read(cached, blob)?, layout.methods.of(cached, blob)?);
        let listed =
            (0..count).map(|at| cached.read_u64(ProcessAddress(first).plus(8 * u64::from(at))));
        let methods =
            std::iter::once(Some(own)).chain(listed).map(|it| Some((it?, OnceCell::new())));
        let (methods, places, scopes) =
            (methods.collect::<Option<_>>()?, places.into(), scopes.all.into());
        Some(Self { blob, compile_id: id, body, places, scopes, methods })
            .filter(|compiled| compiled.is_still_there(layout, fresh))
    }

    /// About how much memory it takes, with its share of the methods.
    pub fn bytes(&self) -> usize {
        256 + size_of_val(&*self.places)
            + size_of_val(&*self.scopes)
            + 2 * size_of_val(&*self.methods)
    }

    /// Adds the calls at `offset` from the blob to `out`, innermost first.
    ///
    /// Code that calls a Java method stands exactly at a place with a scope. Other code takes the
    /// scope of the next such place.
    pub fn calls(
        &self,
        (offset, calls_java): (u32, bool),
        (layout, methods): (&CompiledLayout, &mut Methods),
        memory: Memories<'_>,
        out: &mut Vec<Script>,
    ) -> Result<(), Reason> {
        let next = self.places.get(self.places.partition_point(|place| place.0 < offset));
        if calls_java && !self.places.is_empty() && next.is_none_or(|place| place.0 != offset) {
            return Err(Reason::BadScriptFrame);
        }
        let mut call = |method: u16, index: u32| {
            let (address, known) = &self.methods[usize::from(method)];
            if known.get().is_none() {
                // Its class cannot be unloaded before this code is.
                let method = methods.current(memory.cached, *address);
                let method = method.filter(|_| self.is_still_there(layout, memory.fresh));
                let _ = known.set(method.ok_or(Reason::ScriptGone)?);
            }
            out.extend(known.get().map(|method| method.at(index)));
            Ok(())
        };
        let mut scope = match next {
            _ if offset < self.body && !calls_java => return call(0, 0),
            None => return call(0, u32::MAX),
            Some(place) => place.1,
        };
        while let Some(&Scope { parent, method, index }) = self.scopes.get(scope as usize) {
            call(method, index.into())?;
            scope = parent;
        }
        Ok(())
    }

    fn is_still_there(&self, layout: &CompiledLayout, memory: &dyn Memory) -> bool {
        layout.compile_id.read(memory, self.blob) == Some(self.compile_id)
            && layout.method.read(memory, self.blob) == Some(self.methods[0].0)
    }
}

/// Decodes scopes. They also describe variables, so many that differ are the same here.
struct Scopes {
    bytes: Vec<u8>,
    release: u32,
    all: Vec<Scope>,
    by_offset: FxHashMap<u32, u32>,
    by_value: FxHashMap<Scope, u32>,
}

impl Scopes {
    fn new(bytes: Vec<u8>, release: u32) -> Self {
        let (all, by_offset, by_value) = Default::default();
        Self { bytes, release, all, by_offset, by_value }
    }

    /// Adds the chain that starts at `offset`, and gives the index of its first scope.
    fn add(&mut self, mut offset: u32) -> Option<u32> {
        let mut new = Vec::new();
        while offset != 0 && !self.by_offset.contains_key(&offset) {
            let mut numbers = Numbers::new(self.bytes.get(offset as usize..)?, self.release);
            // A parent is written before its children, so a sound chain ends.
            let parent = numbers.unsigned().filter(|&parent| parent < offset)?;
            let method = u16::try_from(numbers.unsigned()?).ok().filter(|&method| method != 0)?;
            // The index is stored plus one. Zero is the method's entry.
            new.push((offset, method, u16::try_from(numbers.unsigned()?.saturating_sub(1)).ok()?));
            offset = parent;
        }
        let mut parent = self.by_offset.get(&offset).copied().unwrap_or(NO_SCOPE);
        for (offset, method, index) in new.into_iter().rev() {
            let scope = Scope { parent, method, index };
            parent = *self.by_value.entry(scope).or_insert_with(|| {
                self.all.push(scope);
                self.all.len() as u32 - 1
            });
            self.by_offset.insert(offset, parent);
        }
        Some(parent)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_chain_of_scopes_ends(bytes in prop::collection::vec(0..12u8, 0..64), release in 19..=20u32) {
            let mut scopes = Scopes::new(bytes, release);
            (0..70).for_each(|offset| _ = scopes.add(offset));
            for (index, scope) in (0..).zip(&scopes.all) {
                prop_assert!(scope.parent == NO_SCOPE || scope.parent < index);
            }
        }
    }
}
