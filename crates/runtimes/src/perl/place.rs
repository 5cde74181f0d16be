//! Which loop runs each Perl frame.
//!
//! No context points to the native stack, so contexts and loops are paired in order. The innermost
//! of either can lack its partner, as a call begins or ends. So the pairing starts at the root.

use unspool_unwind::{Frame, Script};

use super::roles::Role;
use crate::Placement;

/// What a loop was started for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Main,
    Sub,
    Eval,
    /// Code that C runs again and again under one context, as `sort` does.
    Block,
    /// It lies beyond the frames that were read.
    Unknown,
}

/// The frames that one loop runs.
pub struct Group {
    pub entry: Entry,
    /// The op that was running before the loop was started.
    pub saved_op: u64,
    /// Leaf first.
    pub frames: Vec<Script>,
}

#[derive(Clone, Copy)]
struct Loop {
    /// Its place among the native frames.
    index: usize,
    entry: Entry,
}

/// Adds the frames of `groups`, which are root first. `roles` are those of the `native` frames.
pub fn place(
    groups: Vec<Group>,
    native: &[Frame],
    roles: &[Role],
    is_complete: bool,
    out: &mut Placement<'_>,
) {
    let mut loops = loops(&groups, native, roles);
    let mut entries: Vec<_> = groups.iter().map(|group| group.entry).collect();
    let hosts = if is_complete && entries.first() == Some(&Entry::Main) {
        pair(&entries, &loops)
    } else {
        entries.reverse();
        loops.reverse();
        pair(&entries, &loops).into_iter().rev().collect()
    };
    let outermost = hosts.iter().position(Option::is_some).unwrap_or(hosts.len());
    let mut inner = None;
    for (index, group) in groups.into_iter().enumerate().rev() {
        inner = hosts[index].or(inner);
        let host = match (hosts[index], group.entry) {
            (Some(host), _) => Some(host),
            // It waits for a `BEGIN` block. Under a thread or an `END` block, it is not there at all.
            (None, Entry::Main) => match roles.iter().position(|&it| it == Role::CompilesMain) {
                None => continue,
                compiler => compiler,
            },
            // Between two runs of a block, the time is that of the C code which runs it.
            (None, Entry::Block) if inner.is_none() && group.frames.len() == 1 => continue,
            _ if index < outermost && !is_complete => None,
            _ => inner.or_else(|| hosts[..index].iter().rev().find_map(|&host| host)),
        };
        group.frames.into_iter().for_each(|script| out.under(host, script));
    }
}

/// The index of each group's loop, if it has one.
fn pair(groups: &[Entry], mut loops: &[Loop]) -> Vec<Option<usize>> {
    let host = |(index, &group): (usize, &Entry)| {
        // Some loops run no frame, such as the one that folds the compiler's constants.
        if let [first, second, ..] = loops
            && (first.entry != group && second.entry == group)
            && loops.len() > groups.len() - index
        {
            loops = &loops[1..];
        }
        // A compiler can move a call of the loop to a nameless part of its function.
        let fits = |it: &&Loop| match (group, it.entry) {
            (Entry::Unknown, _) | (Entry::Sub, Entry::Block) => true,
            (group, other) => group == other,
        };
        let found = loops.first().filter(fits)?;
        loops = &loops[1..];
        Some(found.index)
    };
    groups.iter().enumerate().map(host).collect()
}

/// The loops that can have a group, root first.
fn loops(groups: &[Group], native: &[Frame], roles: &[Role]) -> Vec<Loop> {
    let mut saved_ops: Vec<_> = groups.iter().map(|group| group.saved_op).collect();
    saved_ops.sort_unstable();
    // C calls a sub through an op in its own frame. That op goes on running if the sub is an XS.
    let runs_xs = |caller: usize| {
        let sp = |index| native.get(index).and_then(|it: &Frame| it.sp()).map(|sp| sp.0);
        let Some((start, end)) = sp(caller).zip(sp(caller + 1)) else { return false };
        saved_ops.get(saved_ops.partition_point(|&op| op < start)).is_some_and(|&op| op < end)
    };
    // A loop runs the handlers of signals after its last op too, when its sub has returned.
    let has_ended = |index: usize| {
        matches!(
            roles[..index],
            [.., Role::HandlesSignals] | [.., Role::HandlesSignals, Role::Foreign]
        ) && groups.iter().any(|group| group.entry == Entry::Sub && group.saved_op == 0)
    };
    let mut loops = Vec::<Loop>::new();
    for index in (0..roles.len()).rev().filter(|&index| roles[index] == Role::Loop) {
        let entry = match roles[index + 1..] {
            [Role::CallsSub, ..] if runs_xs(index + 1) => continue,
            [Role::CallsSub, ..] => Entry::Sub,
            [Role::EvaluatesString, ..] => Entry::Eval,
            [Role::RunsMain, ..] | [Role::Other, Role::RunsMain, ..] => Entry::Main,
            // To catch exceptions under C, an eval starts a loop that takes over from its own.
            [Role::Catches | Role::Other, Role::Loop, ..]
            | [Role::Other, Role::Catches, Role::Loop, ..] => {
                loops.last_mut().into_iter().for_each(|outer| outer.index = index);
                continue;
            }
            _ => Entry::Block,
        };
        loops.push(Loop { index, entry });
    }
    loops.retain(|it| matches!(it.entry, Entry::Main | Entry::Block) || !has_ended(it.index));
    loops
}
