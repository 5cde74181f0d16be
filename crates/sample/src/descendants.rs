//! The processes that a running process has started, and theirs in turn.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Error;

/// The IDs of all the processes that unspool can see.
pub fn all_processes() -> Vec<u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The present descendants of `ancestors`, each after its parent. unspool is never among them,
/// though it may have been started by one.
pub fn of(ancestors: &[u32]) -> Vec<u32> {
    let mut children = FxHashMap::<_, Vec<_>>::default();
    for pid in all_processes().into_iter().filter(|&pid| pid != std::process::id()) {
        if let Some(parent) = unspool_target::Process::new(pid).parent() {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut family = ancestors.to_vec();
    let mut next = 0;
    while let Some(parent) = family.get(next) {
        family.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    let ancestors: FxHashSet<_> = ancestors.iter().collect();
    family.retain(|pid| !ancestors.contains(pid));
    family
}

/// Says in one line that some descendants could not be followed, and why not.
pub fn warn_of(refusals: &[Error]) {
    if let Some(first) = refusals.first() {
        tracing::warn!("{} of the descendants will have no stacks: {first}", refusals.len());
    }
}
