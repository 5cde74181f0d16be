//! The names of WebAssembly functions.
//!
//! Compiled WebAssembly is not in V8's heap, but in a C++ `NativeModule`, whose layout changes with
//! each version and library. So its members are found by their shapes, and each piece of code
//! confirms itself by pointing back at its module.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_profile::Kind;
use unspool_unwind::{FunctionCache, Script};

use super::heap::{Heap, Object};
use super::positions::take_number;

/// How much of an instance and of a `NativeModule` is searched.
const INSTANCE_WORDS: u64 = 48;
const MODULE_WORDS: u64 = 128;
const MAX_MODULES: usize = 64;
/// The longest list of new code that is searched, and the deepest tree of the rest.
const MAX_NEW_CODE: u64 = 1 << 16;
const MAX_DEPTH: usize = 48;

#[derive(Default)]
pub struct Modules {
    /// The newest is last.
    modules: Vec<Module>,
    /// The address of each instance's `NativeModule`.
    instances: FxHashMap<u64, u64>,
    /// By address in the code, and by module.
    codes: FunctionCache<(u64, Code)>,
}

struct Module {
    address: u64,
    /// The ID of its script. Another module can take over its address.
    id: u64,
    file: Option<Arc<str>>,
    names: FxHashMap<u32, Arc<str>>,
}

/// A `WasmCode`.
#[derive(Clone, Copy, PartialEq)]
struct Code {
    start: u64,
    size: u64,
    /// Negative for a wrapper or a table of jumps.
    index: i32,
}

impl Modules {
    /// The call that runs at `address`. Code without a frame gives no `instance`.
    pub fn call(&mut self, address: u64, instance: Option<u64>, heap: Heap<'_>) -> Option<Script> {
        if let Some(instance) = instance.filter(|instance| !self.instances.contains_key(instance)) {
            self.add(instance, heap);
        }
        let own = instance.and_then(|instance| self.instances.get(&instance).copied());
        let found = self.find(address, own, heap);
        if found.is_none() {
            // The collector may have put another instance in its place.
            instance.and_then(|instance| self.instances.remove(&instance));
        }
        found
    }

    fn find(&mut self, address: u64, own: Option<u64>, heap: Heap<'_>) -> Option<Script> {
        let mut modules =
            self.modules.iter().rev().filter(|it| own.is_none_or(|own| it.address == own));
        modules.find_map(|module| {
            let search = || module.search(address, heap);
            let (at, seen) =
                *self.codes.get_or_read(address, module.address ^ module.id, search)?;
            // Other code may have taken its place. If none has, it has only just been freed.
            let is_same = module.code(at, heap) == Some(seen);
            let code = (!is_same).then(search).flatten().map_or(seen, |(_, code)| code);
            let index = u32::try_from(code.index).ok()?;
            let name = module.names.get(&index).cloned();
            let function = name.unwrap_or_else(|| format!("wasm-function[{index}]").into());
            Some(Script {
                function,
                file: module.file.clone(),
                ..Script::unknown(Kind::WebAssembly)
            })
        })
    }

    fn add(&mut self, instance: u64, heap: Heap<'_>) -> Option<()> {
        let script = script_of(instance, heap)?;
        // Its `Managed` leads to a record of a `shared_ptr`.
        let record = heap.object(script.word(80))?.word(8);
        let address = heap.word(heap.word(record.wrapping_add(24))?)?;
        let id = script.word(crate::types::v8::V8_SCRIPT_ID.into());
        if !self.modules.iter().any(|it| (it.address, it.id) == (address, id)) {
            let names = names(&wire_bytes(address, heap)?).unwrap_or_default();
            self.modules.retain(|old| old.address != address);
            self.modules.push(Module {
                address,
                id,
                file: heap.name(script.word(16)).map(Arc::from),
                names,
            });
        }
        if self.modules.len() > MAX_MODULES || self.instances.len() > 16 * MAX_MODULES {
            self.modules.drain(..self.modules.len().saturating_sub(MAX_MODULES));
            self.instances.clear();
        }
        self.instances.insert(instance, address);
        Some(())
    }
}

/// An instance leads to its module, from V8 12 through one more object, and that to its script.
fn script_of(instance: u64, heap: Heap<'_>) -> Option<Object> {
    let types = &heap.layout.types;
    let fields = heap.words(heap.object(instance)?.address, INSTANCE_WORDS)?;
    let first: Vec<_> = fields.into_iter().skip(1).filter_map(|word| heap.object(word)).collect();
    let script_in = |module: &Object| {
        let mut fields = module.words().take(8).filter(|_| module.kind == types.wasm_module);
        fields.find_map(|word| heap.object_of(word, types.script))
    };
    let owners = first.iter().filter(|object| object.kind == types.wasm_instance);
    let mut second =
        owners.flat_map(|owner| owner.words().take(6).filter_map(|it| heap.object(it)));
    second.find_map(|it| script_in(&it)).or_else(|| first.iter().find_map(script_in))
}

/// The module's binary form. A member points to its address and its size.
fn wire_bytes(module: u64, heap: Heap<'_>) -> Option<Vec<u8>> {
    heap.words(module, MODULE_WORDS)?.into_iter().find_map(|member| {
        let &[start, size] = &heap.words(member, 2)?[..] else { return None };
        heap.bytes(start, 8).filter(|magic| magic == b"\0asm\x01\0\0\0")?;
        heap.bytes(start, size)
    })
}

impl Module {
    fn code(&self, at: u64, heap: Heap<'_>) -> Option<Code> {
        let (size, index) = if heap.layout.major >= 13 { (4, 7) } else { (3, 5) };
        let words = heap.words(at, 8).filter(|words| words[0] == self.address)?;
        let index = if heap.layout.major >= 13 { words[index] } else { words[index] >> 32 };
        Some(Code { start: words[1], size: words[size] & 0xffff_ffff, index: index as i32 })
    }

    /// The module has its code in a `std::map` by address, and the newest in a `std::vector`.
    fn search(&self, address: u64, heap: Heap<'_>) -> Option<(u64, Code)> {
        let holding = |at: u64| {
            let code = self.code(at, heap)?;
            (address.wrapping_sub(code.start) < code.size).then_some((at, code))
        };
        let members = heap.words(self.address, MODULE_WORDS)?;
        let in_tree = |&root: &u64| self.in_tree(root, address, heap).and_then(holding);
        let in_list = |&[start, end]: &[u64; 2]| {
            let count = end
                .checked_sub(start)
                .map(|bytes| bytes / 8)
                .filter(|it| (1..MAX_NEW_CODE).contains(it))?;
            self.code(heap.word(start)?, heap)?;
            heap.words(start, count)?.into_iter().rev().find_map(holding)
        };
        let pointers = members.iter().filter(|&&word| word > 0xffff && word % 8 == 0);
        pointers.into_iter().find_map(in_tree).or_else(|| members.array_windows().find_map(in_list))
    }

    /// The last code that starts at or before `address`, in libstdc++'s tree. A node has its color,
    /// its parent, its two children, its key and its value.
    fn in_tree(&self, mut node: u64, address: u64, heap: Heap<'_>) -> Option<u64> {
        let mut found = None;
        for depth in 0..MAX_DEPTH {
            let Some(&[_, _, left, right, start, code]) = heap.words(node, 6).as_deref() else {
                break;
            };
            if depth == 0 && self.code(code, heap)?.start != start {
                break;
            }
            (node, found) = if start <= address { (right, Some(code)) } else { (left, found) };
        }
        found
    }
}

/// The functions' names in a module's `name` section.
fn names(module: &[u8]) -> Option<FxHashMap<u32, Arc<str>>> {
    fn sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        let size = take_number(bytes)?;
        bytes.split_off(..usize::try_from(size).ok()?)
    }
    fn sections(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
        std::iter::from_fn(move || Some((*bytes.split_off_first()?, sized(&mut bytes)?)))
    }
    let mut custom = sections(module.get(8..)?).filter(|(id, _)| *id == 0);
    let section =
        custom.find_map(|(_, mut rest)| (sized(&mut rest)? == b"name").then_some(rest))?;
    let (_, mut list) = sections(section).find(|(id, _)| *id == 1)?;
    take_number(&mut list)?;
    let next = || {
        Some((take_number(&mut list)? as u32, String::from_utf8_lossy(sized(&mut list)?).into()))
    };
    Some(std::iter::from_fn(next).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_section_of_names_can_be_read(list in prop::collection::vec(0..6u8, 0..40)) {
            let size = list.len() as u8;
            let module = [b"\0asm\x01\0\0\0", &[0, size + 7, 4][..], b"name", &[1, size], &list].concat();
            prop_assert!(names(&module).map_or(list.is_empty(), |names| names.len() <= list.len() / 2));
        }
    }
}
