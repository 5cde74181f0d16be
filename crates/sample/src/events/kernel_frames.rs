//! What can go wrong with a sample's kernel frames: they can be cut short, and their code can go.

use rustc_hash::FxHashMap;

use crate::perf;

pub struct KernelFrames {
    limit: usize,
    /// What the kernel called each address when it was first sampled.
    names: FxHashMap<u64, Option<String>>,
}

impl KernelFrames {
    pub fn new() -> Self {
        Self { limit: perf::kernel_depth(), names: FxHashMap::default() }
    }

    /// Whether the kernel may have left out the outermost frames of `stack`.
    pub fn is_cut(&self, stack: &[u64]) -> bool {
        stack.len() >= self.limit
    }

    /// Names the new addresses in `stack` now, since a module or a BPF program can be unloaded.
    pub fn note(&mut self, stack: &[u64], ask: impl Fn(u64) -> Option<String>) {
        for (depth, address) in stack.iter().enumerate() {
            let address = address.wrapping_sub((depth > 0).into());
            self.names.entry(address).or_insert_with(|| ask(address));
        }
    }

    /// What the kernel prints for `%ps`. If other code has taken the address since it was first
    /// sampled, either could have run, so it has no name.
    pub fn name(&self, address: u64, ask: impl Fn(u64) -> Option<String>) -> Option<String> {
        let Some(Some(first)) = self.names.get(&address) else { return ask(address) };
        let can_go = first.ends_with(']') || first.starts_with("bpf_");
        let is_other = |now: String| now != *first && !now.starts_with("0x");
        let is_replaced = can_go && ask(address).is_some_and(is_other);
        Some(if is_replaced { format!("{address:#x}") } else { first.clone() })
    }

    pub fn forget_names(&mut self) {
        self.names = FxHashMap::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unloaded_code_keeps_its_name_unless_other_code_has_taken_its_place() {
        let (mut frames, says) =
            (KernelFrames::new(), |name: &'static str| move |_| Some(name.into()));
        frames.note(&[0x10, 0x21], says("old [module]"));
        for address in [0x10, 0x20] {
            assert_eq!(frames.name(address, says("0x10")).unwrap(), "old [module]");
        }
        assert_eq!(frames.name(0x10, says("new [other]")).unwrap(), "0x10");
    }
}
