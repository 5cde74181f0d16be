//! The arguments and local variables of a frame, from DWARF.

mod call_site;
mod entry;
mod place;
mod shown;

use typed_arena::Arena;
use unspool_binary::ElfAddress;
use unspool_profile::text::Variable;

use self::entry::{Entry, Links};
use self::place::{Places, Unknown};
use super::dwarf::Dwarf;

/// The most that one function shows.
const MAX_VARIABLES: usize = 256;
/// Blocks that nest deeper are damage.
const MAX_BLOCKS: u32 = 64;
/// How many callers are asked in turn for what they passed on.
const MAX_CALLERS: u32 = 8;

/// One frame of a thread that holds still.
pub struct FrameState<'a> {
    /// The ELF address to look up, so a return address less one.
    pub address: ElfAddress,
    /// The registers that are known, by their DWARF numbers.
    pub registers: [Option<u64>; 32],
    /// The caller's stack pointer.
    pub cfa: Option<u64>,
    /// What was added to the file's addresses when it was loaded.
    pub bias: u64,
    /// Fills a buffer from the process's memory.
    pub read: &'a dyn Fn(u64, &mut [u8]) -> Option<()>,
}

impl FrameState<'_> {
    fn register(&self, number: gimli::Register) -> Option<u64> {
        *self.registers.get(usize::from(number.0))?
    }
}

/// The variables of the first of `frames`: of each call that is inlined there, innermost first, and
/// then of its function. The rest of `frames` are its callers, as far as they are in the same file.
pub(super) fn of_frame(dwarf: &Dwarf<'_>, frames: &[FrameState<'_>]) -> Vec<Vec<Variable>> {
    let mut all = Vec::new();
    visit(dwarf, frames, MAX_CALLERS, &mut |scopes, places| {
        for &scope in scopes {
            let mut variables: Vec<Variable> = Vec::new();
            add(scope, places, MAX_BLOCKS, &mut variables);
            // clang gives no entry to what an inlined copy has lost.
            for (tag, child) in scope.origin().map(Entry::children).unwrap_or_default() {
                let is_argument = tag == gimli::DW_TAG_formal_parameter;
                let name = child
                    .name()
                    .filter(|name| is_argument && variables.iter().all(|it| it.name != *name));
                variables.extend(name.map(|name| Variable {
                    name,
                    value: Unknown::OptimizedOut.to_string(),
                    is_argument,
                }));
            }
            variables.sort_by_key(|variable| !variable.is_argument);
            all.push(variables);
        }
    });
    all
}

fn visit(
    dwarf: &Dwarf<'_>,
    frames: &[FrameState<'_>],
    callers: u32,
    work: &mut dyn FnMut(&[Entry<'_, '_>], &Places<'_>),
) -> Option<()> {
    let (frame, rest) = frames.split_first()?;
    let (unit, offsets) = dwarf.entries(frame.address)?;
    let links = Links { definitions: &dwarf.definitions, kept: Arena::new() };
    let entry = |offset| Entry { links: &links, unit, in_supplement: false, offset };
    let scopes: Vec<_> = offsets.into_iter().map(entry).collect();
    let function = *scopes.last()?;
    let at_entry = |register| {
        let (callee, mut value) = (call_site::entry(function)?, None);
        visit(dwarf, rest, callers.checked_sub(1)?, &mut |scopes, places| {
            value = scopes.last().and_then(|&it| call_site::argument(it, places, callee, register));
        });
        value
    };
    let places = Places { frame, frame_base: None, at_entry: &at_entry };
    work(&scopes, &Places { frame_base: places.frame_base_of(function), ..places });
    Some(())
}

fn add(scope: Entry<'_, '_>, places: &Places<'_>, blocks: u32, out: &mut Vec<Variable>) {
    for (tag, child) in scope.children() {
        let is_argument = tag == gimli::DW_TAG_formal_parameter;
        if tag == gimli::DW_TAG_lexical_block
            && blocks > 0
            && child.ranges().iter().any(|it| it.contains(&places.frame.address.0))
        {
            add(child, places, blocks - 1, out);
        } else if (is_argument || tag == gimli::DW_TAG_variable)
            && out.len() < MAX_VARIABLES
            && child.own(gimli::DW_AT_declaration).is_none()
            // The compiler's own, such as `__func__`, are left out. `this` is an argument.
            && (is_argument || child.attribute(gimli::DW_AT_artificial).is_none())
            && let Some(name) = child.name()
        {
            let value = places.find(child).map(|place| shown::value(child, &place, places.frame));
            out.push(Variable {
                name,
                value: value.unwrap_or_else(|why| why.to_string()),
                is_argument,
            });
        }
    }
}
