//! The stacks that are not on a thread, as text.

use std::io;

use anstyle::Style;
use indexmap::IndexMap;

use super::{HEADING, Page, frames, group_title, write_end};
use crate::ParkedStack;

/// Writes each distinct stack once, with the goroutines or fibers that have it.
pub fn write(page: &mut Page<'_>, stacks: &[ParkedStack]) -> io::Result<()> {
    let mut groups: IndexMap<_, Vec<&ParkedStack>> = IndexMap::new();
    for stack in stacks {
        // A script's frames differ by their names and lines alone.
        let places =
            stack.frames.iter().map(|it| (it.address, &it.source.function, it.source.line));
        let places: Vec<_> = places.collect();
        let key = (stack.parked.kind, &stack.parked.state, stack.incomplete, places);
        groups.entry(key).or_default().push(stack);
    }
    for ((kind, state, incomplete, _), group) in &groups {
        let members = group.iter().map(|stack| (stack.parked.id, stack.parked.name.as_deref()));
        page.end_line()?;
        page.put(HEADING, group_title(kind, members))?;
        page.line(Style::new(), state.as_ref().map(|it| format!(": {it}")).unwrap_or_default())?;
        frames::write(page, &group[0].frames)?;
        write_end(page, *incomplete)?;
    }
    Ok(())
}
