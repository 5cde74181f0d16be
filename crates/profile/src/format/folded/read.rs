//! Folded stacks from any tool.

use rustc_hash::FxHashSet;

use crate::input::amount::{self, Amount};
use crate::input::{Budget, Lines, quoted};
use crate::model::{IndexMap, IndexSet};
use crate::{Frame, Kind, LabelsId, Metric, Profile, ReadError};

/// A comparison has two weights on every line, before and after.
pub fn read(lines: Lines<'_>, limit: u64) -> Result<Profile, ReadError> {
    let (mut table, mut budget) = (Table::default(), Budget::new(limit));
    lines.each(|number, line| match split(line) {
        _ if line.starts_with("# ") => Ok(()),
        Ok((stack, weight)) => table.add(stack, weight, &mut budget),
        Err(_) if line.trim_start().starts_with('#') => Ok(()),
        Err(cause) if table.stacks.is_empty() && !line.contains(';') => {
            Err(ReadError::Unknown(ReadError::Line { number, cause }.into()))
        }
        Err(cause) => Err(ReadError::Line { number, cause }),
    })?;
    if table.stacks.is_empty() {
        return Err(ReadError::Empty);
    }
    if let Some(comparison) = table.comparison() {
        tracing::warn!(
            "every line has two weights, which are read as the metrics before and after; if the \
             first is the end of a name, put a `;` after it"
        );
        return Ok(comparison);
    }
    let names = Vec::from_iter(table.names.iter().map(|name| &**name));
    let rows = table.stacks.iter().map(|(stack, &weight)| (&**stack, [weight]));
    Ok(build(&names, rows, [&Metric::samples().name]))
}

/// The distinct lines of a file, without their last weights, and the sum of those for each.
#[derive(Default)]
struct Table {
    /// The texts between semicolons.
    names: IndexSet<Box<str>>,
    stacks: IndexMap<Box<[u32]>, Amount>,
    has_repeats: bool,
    current: Vec<u32>,
}

impl Table {
    fn add(&mut self, stack: &str, weight: Amount, budget: &mut Budget) -> Result<(), ReadError> {
        self.current.clear();
        for name in stack.split(';') {
            let index = match self.names.get_index_of(name) {
                Some(index) => index,
                None => budget.keep(name).map(|()| self.names.insert_full(name.into()).0)?,
            };
            self.current.push(index as u32);
        }
        if let Some(sum) = self.stacks.get_mut(&self.current[..]) {
            (*sum, self.has_repeats) = (*sum + weight, true);
        } else {
            budget.keep(&self.current[..])?;
            self.stacks.insert(self.current[..].into(), weight);
        }
        Ok(())
    }

    /// The profile, if every stack ends in a further weight. A comparison has each stack once,
    /// unlike a file with the names `thread 1` and `thread 2`.
    fn comparison(&self) -> Option<Profile> {
        if self.has_repeats {
            return None;
        }
        let (mut names, mut rows) = (IndexSet::default(), IndexMap::default());
        for (stack, &after) in &self.stacks {
            let (&last, callers) = stack.split_last()?;
            let (leaf, before) = split(self.names[last as usize].trim_end()).ok()?;
            let stack = callers.iter().map(|&name| &*self.names[name as usize]).chain([leaf]);
            let stack = Vec::from_iter(stack.map(|name| names.insert_full(name).0 as u32));
            let is_blank = callers.is_empty() && leaf.trim().is_empty();
            if is_blank || rows.insert(stack, [before, after]).is_some() {
                return None;
            }
        }
        let stacks = rows.iter().map(|(stack, &weights)| (&stack[..], weights));
        let mut profile = build(&Vec::from_iter(names), stacks, ["before", "after"]);
        profile.default_metric = 1;
        Some(profile)
    }
}

fn build<'a, const N: usize>(
    names: &[&str],
    rows: impl Iterator<Item = (&'a [u32], [Amount; N])> + Clone,
    metrics: [&str; N],
) -> Profile {
    let decimals = amount::decimals(rows.clone().flat_map(|(_, weights)| weights));
    let metric = |name: &str| Metric { name: name.to_owned(), decimals, ..Metric::samples() };
    let mut profile = Profile::new(metrics.map(metric));
    let (mut known, mut frames) = (vec![None; names.len()], Vec::new());
    for (stack, weights) in rows {
        // A semicolon may stand at either end of a stack.
        let is_named = |&name: &u32| !names[name as usize].trim().is_empty();
        let first = stack.iter().position(is_named).unwrap_or(0);
        let end = stack.iter().rposition(is_named).map_or(0, |last| last + 1);
        frames.extend(stack[first..end].iter().map(|&name| {
            let add = || profile.add_frame(frame(names[name as usize].trim()));
            *known[name as usize].get_or_insert_with(add)
        }));
        let stack = profile.add_stack(frames.drain(..), None);
        let values = weights.map(|weight| amount::value(weight, decimals));
        profile.add_sample(stack, LabelsId::NONE, &values);
    }
    profile
}

/// Whether lines with these stacks would be read as a comparison.
pub(super) fn passes_for_comparison(mut stacks: impl Iterator<Item = impl AsRef<str>>) -> bool {
    let mut seen = FxHashSet::default();
    stacks.all(|stack| split(stack.as_ref()).is_ok_and(|(rest, _)| seen.insert(rest.to_owned())))
}

fn split(line: &str) -> Result<(&str, Amount), String> {
    let Some((stack, weight)) = line.rsplit_once(char::is_whitespace) else {
        return Err(format!("expected frames, a space and a weight, but found {}", quoted(line)));
    };
    match amount::parse(weight) {
        Ok(weight) => Ok((stack, weight)),
        Err(cause) => Err(format!("the weight {} {cause}", quoted(weight))),
    }
}

/// Takes apart only what the writer puts together again in the same way.
fn frame(text: &str) -> Frame<'_> {
    match text.strip_suffix("_[k]") {
        Some(name) if !name.is_empty() => Frame { kind: Kind::Kernel, ..Frame::named(name) },
        _ => script_frame(text).unwrap_or(Frame::named(text)),
    }
}

fn script_frame(text: &str) -> Option<Frame<'_>> {
    let (rest, digits) = text.strip_suffix(')')?.rsplit_once(':')?;
    let (name, file) = rest.split_once(" (")?;
    let line = digits.parse().ok().filter(|line: &u32| line.to_string() == digits)?;
    let kind = Some(Kind::of_source(file)).filter(|kind| kind.is_script())?;
    Some(Frame { kind, file: Some(file), line: Some(line), ..Frame::named(name) })
}
