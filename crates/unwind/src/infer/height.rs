//! How far a function's frame pointer lies above its stack pointer.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_binary::{Arch, Elf, ElfAddress};

use super::{Effect, Flow, decode};

/// SP and the frame pointer, each as its distance from the SP that the function started with.
#[derive(Clone, Copy, PartialEq)]
struct Pointers {
    sp: i64,
    fp: Option<i64>,
}

/// The distance just before the instruction at `address`. `None` if it can vary from one run of
/// `function` to the next, as it does with `alloca`.
pub(crate) fn frame_pointer_height(
    elf: &Elf,
    function: Range<ElfAddress>,
    address: ElfAddress,
) -> Option<u64> {
    if !has_fixed_frame(elf, &function)? {
        return None;
    }
    let (mut seen, mut at_switches) = (FxHashMap::default(), Vec::new());
    let mut paths = vec![(function.start, Pointers { sp: 0, fp: None })];
    while let Some((at, mut now)) = paths.pop() {
        if !function.contains(&at) || seen.contains_key(&at) {
            continue;
        }
        seen.insert(at, now);
        let instruction = decode(elf, at)?;
        if instruction.effects.iter().try_for_each(|&it| now.run(elf.arch(), it)).is_none() {
            continue;
        }
        let next = at.plus(instruction.length);
        match instruction.flow {
            // A loop that moves SP is probing a large frame, page by page.
            Flow::Jump(target) | Flow::Branch(target)
                if target <= at && seen.get(&target).is_some_and(|then| then.sp != now.sp) =>
            {
                return None;
            }
            Flow::Next | Flow::Call => paths.push((next, now)),
            Flow::Jump(target) => paths.push((target, now)),
            Flow::Branch(target) => paths.extend([(next, now), (target, now)]),
            Flow::Unknown => at_switches.extend(now.height()),
            Flow::Return(_) => {}
        }
    }
    // The cases of a `switch` are reached through a table, and have the frame of its jump.
    at_switches.dedup();
    match (seen.get(&address), &at_switches[..]) {
        (Some(there), _) => there.height(),
        (None, &[height]) => Some(height),
        _ => None,
    }
}

/// Whether every instruction that sets SP adds a constant to SP or to the frame pointer.
fn has_fixed_frame(elf: &Elf, function: &Range<ElfAddress>) -> Option<bool> {
    let (sp, fp) = (elf.arch().stack_pointer(), elf.arch().frame_pointer());
    let is_free = |effect: &Effect| match *effect {
        Effect::Add { to, from, .. } => to == sp && from != sp && from != fp,
        Effect::Load { to, .. } | Effect::Clobber(to) => to == sp,
        Effect::Store { .. } => false,
    };
    let mut at = function.start;
    while at < function.end {
        let instruction = decode(elf, at)?;
        if instruction.effects.iter().any(is_free) {
            return Some(false);
        }
        at = at.plus(instruction.length);
    }
    Some(true)
}

impl Pointers {
    fn height(self) -> Option<u64> {
        self.fp?.checked_sub(self.sp)?.try_into().ok()
    }

    /// `None` if SP is lost.
    fn run(&mut self, arch: Arch, effect: Effect) -> Option<()> {
        let (sp, fp) = (arch.stack_pointer(), arch.frame_pointer());
        let (to, value) = match effect {
            Effect::Add { to, from, amount } => {
                let base = if from == sp { Some(self.sp) } else { self.fp.filter(|_| from == fp) };
                (to, base.and_then(|base| base.checked_add(amount)))
            }
            Effect::Load { to, .. } | Effect::Clobber(to) => (to, None),
            Effect::Store { .. } => return Some(()),
        };
        if to == sp {
            self.sp = value?;
        } else if to == fp {
            self.fp = value;
        }
        Some(())
    }
}
