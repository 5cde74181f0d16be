//! Lua frames take the place of the VM's own native frames, which have no useful names.

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;
use unspool_unwind::slots::ScriptFrame;
use unspool_unwind::{CodeAddress, Frame};

use super::shared::Layout;
use crate::Placement;

/// The walker steps from a trace to a frame that it makes up, at this address.
fn stand_in(layout: &Layout) -> CodeAddress {
    CodeAddress::Return(ProcessAddress(layout.start + 1))
}

/// The VM's frames among the native ones.
pub struct Places {
    /// For each native frame, whether it is the interpreter's or a trace's.
    is_vm: Vec<bool>,
    /// The index of the frame at each C frame's address.
    hosts: FxHashMap<u64, usize>,
    trace: Option<CodeAddress>,
}

impl Places {
    pub fn new(layout: &Layout, native: &[Frame]) -> Self {
        let stand_in = stand_in(layout);
        let is_vm = vec![false; native.len()];
        let mut places = Self { is_vm, hosts: FxHashMap::default(), trace: None };
        for (index, frame) in native.iter().enumerate() {
            if layout.is_interpreter(frame.address().lookup()) {
                places.is_vm[index] = true;
                places.hosts.extend(frame.sp().map(|sp| (sp.0, index)));
            } else if native.get(index + 1).is_some_and(|caller| caller.address() == stand_in) {
                places.is_vm[index] = true;
                places.trace.get_or_insert(frame.address());
            }
        }
        places
    }

    /// Where the thread stands in a trace.
    pub fn trace(&self) -> Option<CodeAddress> {
        self.trace
    }

    /// The index of the native frame at `cframe`, if the walk reached it.
    pub fn host(&self, cframe: u64) -> Option<usize> {
        self.hosts.get(&cframe).copied()
    }

    /// Whether a frame of the VM lies past the end of a search, and no Lua frame names it.
    pub fn has_unread(&self, raw: &[ScriptFrame], searched_to: u64) -> bool {
        let is_unread =
            |&cframe: &u64| cframe >= searched_to && raw.iter().all(|at| at.sp != cframe);
        searched_to != 0 && self.hosts.keys().any(is_unread)
    }

    pub fn hide_vm_frames(&self, out: &mut Placement<'_>) {
        (0..self.is_vm.len()).filter(|&index| self.is_vm[index]).for_each(|index| out.hide(index));
    }
}
