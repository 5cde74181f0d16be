//! The names of IDs, which is all that a method written in C has.

use std::ops::Range;

use super::objects::Objects;

/// Each array of the table has a name and a symbol for this many IDs.
const IDS_PER_ARRAY: u64 = 512;

/// Finds the table among the file's initialized variables, which lie in `data`. It is hidden, but
/// nothing else leads to arrays that have each operator at the index of its character.
pub fn find_table(objects: Objects<'_>, data: Range<u64>, file: Range<u64>) -> Option<u64> {
    let is_table = |&variable: &u64| {
        ["+", "<"].iter().all(|operator| {
            name(objects, variable, operator.as_bytes()[0].into()).is_some_and(|it| it == *operator)
        })
    };
    objects.pointers(data, file).map(|(variable, _)| variable).find(is_table)
}

/// The name of `id`. The collector can move the table, so `variable` is what points at it.
pub fn name(objects: Objects<'_>, variable: u64, id: u64) -> Option<String> {
    // An operator's ID is its number. Any other has four bits for its sort below that.
    let serial = if id < 256 { id } else { id >> 4 };
    let array = objects.item(objects.word(variable, 0)?, serial / IDS_PER_ARRAY)?;
    objects.string(objects.item(array, 2 * (serial % IDS_PER_ARRAY))?)
}
