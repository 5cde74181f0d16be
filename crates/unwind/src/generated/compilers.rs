//! The JIT compilers that are known to keep frame pointers: V8.

use rustc_hash::FxHashSet;

use crate::{AddressSpace, Code, ModuleId};

/// `v8::V8::GetVersion()`, which a host exports if it loads add-ons, as Node does.
const V8_SYMBOL: &str = "_ZN2v82V810GetVersionEv";

/// Those in one process.
#[derive(Default)]
pub(super) struct Compilers {
    has_v8: bool,
    searched: FxHashSet<ModuleId>,
    /// That of the address space at the last search.
    revision: u64,
}

impl Compilers {
    /// Whether the process's generated code has a frame pointer whenever it makes a call.
    pub fn keep_frame_pointers(&mut self, space: &AddressSpace) -> bool {
        if std::mem::replace(&mut self.revision, space.revision()) != space.revision() {
            self.search(space);
        }
        self.has_v8
    }

    fn search(&mut self, space: &AddressSpace) {
        for region in space.regions() {
            if let Code::File { module, .. } = &region.code
                && self.searched.insert(module.id())
            {
                self.has_v8 |= module.elf().dynamic_symbols().find(V8_SYMBOL).is_some();
            }
        }
    }
}
