//! What a register held when a function was entered, from its caller's record of the call.

use gimli::{AttributeValue, Operation, Register};

use super::entry::Entry;
use super::place::Places;

/// The name by which calls refer to `function`. With a tail call in it, it has none, since it may
/// have been entered again after its caller's call.
pub fn callee(function: Entry<'_, '_>) -> Option<String> {
    let is_tail_call = |site: &Entry<'_, '_>| {
        site.own(gimli::DW_AT_call_tail_call).or(site.own(gimli::DW_AT_GNU_tail_call)).is_some()
    };
    function.symbol().filter(|_| !sites(function).iter().any(is_tail_call))
}

/// What the frame of `caller` with these `places` has passed in `register`, if it called `callee`.
pub fn argument(
    caller: Entry<'_, '_>,
    places: &Places<'_>,
    callee: &str,
    register: Register,
) -> Option<u64> {
    let either =
        |entry: Entry<'_, '_>, names: [_; 2]| names.into_iter().find(|&it| entry.own(it).is_some());
    let site = sites(caller).into_iter().find(|&site| {
        let returns_to = either(site, [gimli::DW_AT_call_return_pc, gimli::DW_AT_low_pc]);
        let address = returns_to.and_then(|it| site.unit.attr_address(site.own(it)?).ok()?);
        address == Some(places.frame.address.0.wrapping_add(1))
    })?;
    let origin = either(site, [gimli::DW_AT_call_origin, gimli::DW_AT_abstract_origin])?;
    site.follow(site.own(origin)?)?.symbol().filter(|name| name == callee)?;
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
