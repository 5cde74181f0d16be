//! The stacks that are not on a thread, as text.

use std::io;

use anstyle::Style;
use indexmap::{IndexMap, IndexSet};

use super::{HEADING, Page, frames, group_title, write_end};
use crate::ParkedStack;

/// Writes each distinct stack once, with those that have it.
pub fn write(page: &mut Page<'_>, stacks: &[ParkedStack]) -> io::Result<()> {
    let mut groups: IndexMap<_, Vec<&ParkedStack>> = IndexMap::new();
    for stack in stacks {
        // A script's frames differ by their names, files and lines alone.
        let places = stack
            .frames
            .iter()
            .map(|it| (it.address, &it.source.function, &it.source.file, it.source.line));
        let places: Vec<_> = places.collect();
        let key =
            (stack.parked.kind, &stack.parked.state, stack.incomplete, places, &stack.variables);
        groups.entry(key).or_default().push(stack);
    }
    for ((kind, state, incomplete, _, variables), group) in &groups {
        let members = group.iter().map(|stack| (stack.parked.id, stack.parked.name.as_deref()));
        page.end_line()?;
        page.put(HEADING, group_title(kind, members))?;
        page.line(Style::new(), state.as_ref().map(|it| format!(": {it}")).unwrap_or_default())?;
        let waiters: IndexSet<_> = group.iter().flat_map(|stack| &stack.awaited_by).collect();
        if !waiters.is_empty() {
            let mut who =
                group_title(kind, waiters.iter().map(|(id, name)| (*id, name.as_deref())));
            who[..1].make_ascii_lowercase();
            page.line(Style::new(), format_args!("  awaited by {who}"))?;
        }
        frames::write(page, &group[0].frames, variables)?;
        write_end(page, *incomplete)?;
    }
    Ok(())
}
