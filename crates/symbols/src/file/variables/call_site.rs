//! What a register held when a function was entered, from its caller's record of the call.

use gimli::{AttributeValue, Operation, Register};

use super::FrameState;
use super::entry::Entry;
use super::place::Places;

/// The address at which `function` is entered. If it has a tail call, it may have been entered
/// again since its caller's call, and has none.
pub fn entry(function: Entry<'_, '_>) -> Option<u64> {
    let is_tail_call = |site: &Entry<'_, '_>| {
        site.own(gimli::DW_AT_call_tail_call).or(site.own(gimli::DW_AT_GNU_tail_call)).is_some()
    };
    Some(function.ranges().first()?.start).filter(|_| !sites(function).iter().any(is_tail_call))
}

/// Whether the frame has called `entry` directly, on x86-64 or on arm64. DWARF would give a
/// function's name to the copies that the compiler has specialized too.
fn has_called(frame: &FrameState<'_>, entry: u64) -> bool {
    let (returns_to, mut code) = (frame.address.0.wrapping_add(1), [0; 5]);
    let was_read =
        (frame.read)(returns_to.wrapping_add(frame.bias).wrapping_sub(5), &mut code).is_some();
    let [operation, word @ ..] = code;
    let (word, distance) = (i32::from_le_bytes(word), entry.wrapping_sub(returns_to).cast_signed());
    let is_call = operation == 0xe8 && i64::from(word) == distance;
    let is_branch_with_link =
        word.cast_unsigned() >> 26 == 0x25 && i64::from(word << 6 >> 4) - 4 == distance;
    was_read && (is_call || is_branch_with_link)
}

/// What the frame of `caller` with these `places` has passed in `register`, if it called `entry`.
pub fn argument(
    caller: Entry<'_, '_>,
    places: &Places<'_>,
    entry: u64,
    register: Register,
) -> Option<u64> {
    has_called(places.frame, entry).then_some(())?;
    let either =
        |entry: Entry<'_, '_>, names: [_; 2]| names.into_iter().find(|&it| entry.own(it).is_some());
    let site = sites(caller).into_iter().find(|&site| {
        let returns_to = either(site, [gimli::DW_AT_call_return_pc, gimli::DW_AT_low_pc]);
        let address = returns_to.and_then(|it| site.unit.attr_address(site.own(it)?).ok()?);
        address == Some(places.frame.address.0.wrapping_add(1))
    })?;
    let is_in_register = |parameter: &Entry<'_, '_>| {
        let location =
            parameter.own(gimli::DW_AT_location).as_ref().and_then(AttributeValue::exprloc_value);
        let first = location.and_then(|it| it.operations(parameter.unit.encoding()).next().ok()?);
        first == Some(Operation::Register { register })
    };
    let parameter = site.children().into_iter().map(|(_, it)| it).find(is_in_register)?;
    let value = either(parameter, [gimli::DW_AT_call_value, gimli::DW_AT_GNU_call_site_value])?;
    places.number(parameter, parameter.own(value)?)
}

/// The calls that a function makes, with those of the functions that are inlined into it.
fn sites<'u, 'a>(function: Entry<'u, 'a>) -> Vec<Entry<'u, 'a>> {
    let (mut found, mut scopes) = (Vec::new(), vec![function]);
    while let Some(scope) = scopes.pop() {
        for (tag, child) in scope.children() {
            match tag {
                gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site => found.push(child),
                gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
                    scopes.push(child)
                }
                _ => {}
            }
        }
    }
    found
}
