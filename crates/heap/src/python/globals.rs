//! The variables of Python's modules, which are to a Python program what globals are to C.

use super::Runtime;
use crate::census::Block;
use crate::reader::Reader;
use crate::types::Type;

pub struct Global {
    /// As in `app.cache.entries`.
    pub name: String,
    /// Where its module's dictionary stores the address of its value.
    pub slot: u64,
}

/// The variables of the modules among `blocks`, in order of their slots.
pub fn globals(reader: &Reader, runtime: Runtime, blocks: &[Block], types: &[Type]) -> Vec<Global> {
    let mut globals = Vec::new();
    for object in Type::objects("module", types, blocks) {
        if let Some(dict) = reader.pointer(object + runtime.header)
            && let Some(module) = runtime.string_in(reader, dict, "__name__")
        {
            let global = |name, slot| Global { name: format!("{module}.{name}"), slot };
            globals.extend(runtime.entries(reader, dict).map(|it| global(it.name, it.slot)));
        }
    }
    globals.sort_by_key(|global| global.slot);
    globals.dedup_by_key(|global| global.slot);
    globals
}
