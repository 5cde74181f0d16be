//! The JIT compilers that are known to keep frame pointers: V8 always, and HotSpot if told to.

use rustc_hash::FxHashSet;
use unspool_binary::ProcessAddress;
use unspool_target::Memory;

use super::hotspot::HotSpot;
use crate::{AddressSpace, Code, ModuleId};

/// `v8::V8::GetVersion()`, which a host exports if it loads add-ons, as Node does.
const V8_SYMBOL: &str = "_ZN2v82V810GetVersionEv";

/// Those in one process.
#[derive(Default)]
pub(super) struct Compilers {
    has_v8: bool,
    hotspot: Option<HotSpot>,
    searched: FxHashSet<ModuleId>,
    /// That of the address space at the last search.
    revision: u64,
}

impl Compilers {
    /// Whether the process's generated code has a frame pointer whenever it makes a call.
    pub fn keep_frame_pointers(&mut self, space: &AddressSpace, memory: &dyn Memory) -> bool {
        if std::mem::replace(&mut self.revision, space.revision()) != space.revision() {
            self.search(space);
        }
        self.hotspot.as_mut().map_or(self.has_v8, |jvm| jvm.keeps_frame_pointers(memory))
    }

    /// Whether `address` is in an interpreter that keeps a frame pointer. Its code does not show
    /// that, since each piece of it ends by jumping through a table.
    pub fn is_interpreter(&self, address: ProcessAddress, memory: &dyn Memory) -> bool {
        let code = self.hotspot.as_ref().and_then(|jvm| jvm.interpreter(memory));
        code.is_some_and(|code| code.contains(&address))
    }

    fn search(&mut self, space: &AddressSpace) {
        for region in space.regions() {
            if let Code::File { module, bias } = &region.code
                && self.searched.insert(module.id())
            {
                self.has_v8 |= module.elf().dynamic_symbols().find(V8_SYMBOL).is_some();
                self.hotspot = self.hotspot.take().or_else(|| HotSpot::find(module, *bias));
            }
        }
    }
}
