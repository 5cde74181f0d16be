//! Lua frames take the place of the VM's own native frames, which have no useful names.

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;

use super::shared::Layout;
use crate::runtimes::{RawScriptFrame, Script, ScriptFrame};
use crate::{CodeAddress, Frame};

/// The walker steps from a trace to a frame that it makes up, at this address.
pub fn stand_in(layout: &Layout) -> CodeAddress {
    CodeAddress::Return(ProcessAddress(layout.start + 1))
}

/// The VM's frames among the native ones.
pub struct Places<'a> {
    native: &'a [Frame],
    /// For each native frame, whether it is the interpreter's or a trace's.
    is_vm: Vec<bool>,
    /// The index of the frame at each C frame's address.
    hosts: FxHashMap<u64, usize>,
    trace: Option<CodeAddress>,
}

impl<'a> Places<'a> {
    pub fn new(layout: &Layout, native: &'a [Frame]) -> Self {
        let stand_in = stand_in(layout);
        let is_vm = vec![false; native.len()];
        let mut places = Self { native, is_vm, hosts: FxHashMap::default(), trace: None };
        for (index, frame) in native.iter().enumerate() {
            if layout.is_interpreter(frame.address().lookup()) {
                places.is_vm[index] = true;
                places.hosts.insert(frame.sp, index);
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
    pub fn has_unread(&self, raw: &[RawScriptFrame], searched_to: u64) -> bool {
        let is_unread =
            |&cframe: &u64| cframe >= searched_to && raw.iter().all(|at| at.sp != cframe);
        searched_to != 0 && self.hosts.keys().any(is_unread)
    }

    /// Puts `scripts` in `out` in the order of their hosts, and returns the native frames to keep.
    pub fn replace_vm_frames(
        self,
        mut scripts: Vec<(Option<usize>, Script)>,
        out: &mut Vec<ScriptFrame>,
    ) -> Vec<Frame> {
        // Threads can call each other back and forth, and each was read in one piece.
        scripts.sort_by_key(|(host, _)| host.unwrap_or(usize::MAX));
        let frames = self.native.iter().zip(&self.is_vm);
        let kept = |from| {
            frames.clone().skip(from).filter_map(|(frame, is_vm)| (!is_vm).then_some(*frame))
        };
        out.extend(scripts.into_iter().map(|(host, script)| {
            let caller = host.and_then(|host| kept(host).next()).and_then(Frame::sp);
            ScriptFrame { script, sp: caller.unwrap_or(ProcessAddress(u64::MAX)) }
        }));
        kept(0).collect()
    }
}
