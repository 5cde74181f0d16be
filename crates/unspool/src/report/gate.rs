//! `--fail-above`: a verdict that is a pass only if the profiles show one.

use std::collections::HashSet;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use unspool_profile::text::percent;
use unspool_profile::{Basis, Change, Diff, Ending, Profile, Unit};

use super::filter::Choice;

pub enum Verdict {
    Passed,
    /// Says by how much it grew.
    Grew(String),
    /// Says why the profiles cannot tell, and what would help.
    Inconclusive(String),
}

/// What the verdict needs to know of both profiles before they are filtered.
pub struct Gate {
    /// In percent.
    limit: f64,
    /// Why no comparison of the two can be trusted.
    objection: Option<String>,
    doubts: Vec<Doubt>,
}

/// Cost that may belong to what is checked, and was not counted in it.
struct Doubt {
    /// For each profile, that cost as a multiple of the cost that was counted.
    shares: [f64; 2],
    message: String,
}

/// One of the two profiles.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub name: &'a str,
    pub profile: &'a Profile,
    pub metric: usize,
    /// Whether the cost that the filters keep is an estimate from a call graph.
    pub is_estimate: bool,
}

impl Side<'_> {
    fn cost(&self, is_chosen: impl Fn(usize) -> bool) -> f64 {
        let chosen = self.profile.samples().enumerate().filter(|(index, _)| is_chosen(*index));
        chosen.map(|(_, sample)| sample.values[self.metric].abs() as f64).sum()
    }
}

impl Gate {
    pub fn new(limit: f64, sides: [Side<'_>; 2], choice: &Choice, basis: Option<Basis>) -> Self {
        let objection = (early_ending(sides, basis))
            .or_else(|| unknown_basis(sides, basis))
            .or_else(|| different_metrics(sides))
            .or_else(|| nothing_left(sides, choice));
        let doubts = [lost_samples(sides), hidden_callers(sides, choice), estimate(sides)];
        let doubts = doubts.into_iter().flatten().chain(renamed(sides, choice).unwrap_or_default());
        Self { limit, objection, doubts: doubts.collect() }
    }

    /// `subject` is what the total is called.
    pub fn verdict(self, diff: &Diff, subject: &str) -> Verdict {
        let (total, limit) = (diff.total(), self.limit);
        // A change that is exactly at the limit must not cross it by rounding.
        let exceeds = |change: Change| change.percent() > limit * (1.0 + 1e-12);
        if let Some(objection) = self.objection {
            return Verdict::Inconclusive(objection);
        }
        if exceeds(total) {
            let growth = match total.before {
                0 => "from nothing".to_owned(),
                _ => format!("by {:.3}%", total.percent()),
            };
            return Verdict::Grew(format!(
                "the {subject} grew {growth}, and the limit is {limit}%"
            ));
        }
        let could_fail = |doubt: &Doubt| {
            let part = |cost: i64, share: f64| (cost.abs() as f64 * share) as i64;
            let unseen = diff
                .change(part(total.before, doubt.shares[0]), part(total.after, doubt.shares[1]));
            let after = total.after.saturating_add(unseen.delta());
            !unseen.is_noise && exceeds(Change { after, ..total })
        };
        let doubt = self.doubts.into_iter().find(could_fail);
        doubt.map_or(Verdict::Passed, |doubt| Verdict::Inconclusive(doubt.message))
    }
}

/// A command that did not finish has done less work, which would pass for an improvement. But a
/// server is always stopped, and some commands always fail, so `--per` can vouch for a pair that
/// ended alike.
fn early_ending(sides: [Side<'_>; 2], basis: Option<Basis>) -> Option<String> {
    let ended_alike = sides[0].profile.ending == sides[1].profile.ending;
    sides.into_iter().rev().find_map(|Side { name, profile, .. }| {
        let ending = profile.ending.filter(|ending| ending.is_early())?;
        let is_crash = matches!(ending, Ending::Killed(signal) if ![SIGHUP, SIGINT, SIGTERM].contains(&signal));
        let cure = match (ending, basis) {
            _ if is_crash => "",
            (_, Some(_)) if ended_alike => return None,
            (Ending::Cut, Some(Basis::Second)) => return None,
            _ if ended_alike => "\nIf both were meant to end so, say how to compare them: `--per run` or `--per second`.",
            (Ending::Cut, _) => "\nRecord the whole run, or compare equal times with `--per second`.",
            _ => "",
        };
        Some(format!("in {name}, {ending}{cure}"))
    })
}

fn unknown_basis(sides: [Side<'_>; 2], basis: Option<Basis>) -> Option<String> {
    let side = sides.iter().find(|side| basis.is_none() && !side.profile.is_a_run())?;
    Some(format!(
        "{} does not show that it covers a command from start to end\n\
         Pass `--per run` if both did the same job, or `--per second` if both saw the same load.",
        side.name
    ))
}

fn different_metrics(sides: [Side<'_>; 2]) -> Option<String> {
    let [old, new] = sides.map(|side| &side.profile.metrics()[side.metric]);
    // Folded stacks do not say what their weights are called.
    (old.name != new.name && old.unit != Unit::Samples).then(|| {
        format!(
            "{} measures {}, and {} measures {}",
            sides[0].name, old.name, sides[1].name, new.name
        )
    })
}

fn nothing_left(sides: [Side<'_>; 2], choice: &Choice) -> Option<String> {
    let new = sides[1];
    for (pattern, matches) in choice.sought() {
        let [had, has] = [0, 1].map(|side| {
            let matching = sides[side].profile.matching(matches.frames[side].iter().map(|it| it.0));
            sides[side].cost(|sample| matching[sample]) > 0.0
        });
        if had && !has {
            return Some(format!(
                "{} `{pattern}` matches nothing in {}\nWas the function renamed or inlined?",
                choice.flags(),
                new.name
            ));
        }
    }
    let is_empty = new.cost(|sample| choice.keep[1][sample]) == 0.0;
    is_empty.then(|| format!("nothing of {} is left to compare", new.name))
}

fn lost_samples(sides: [Side<'_>; 2]) -> Option<Doubt> {
    let counts = sides.map(|side| side.profile.sampling.unwrap_or_default());
    let message = format!(
        "{} lost {} samples\nRecord it at a lower frequency.",
        sides[1].name, counts[1].lost
    );
    Some(Doubt { shares: counts.map(|it| it.lost as f64 / it.walks.max(1) as f64), message })
}

/// The part of a stack that is missing may have held a function that `--focus` looks for.
fn hidden_callers(sides: [Side<'_>; 2], choice: &Choice) -> Option<Doubt> {
    let costs = [0, 1].map(|index| {
        let side @ Side { profile, .. } = sides[index];
        let is_cut = Vec::from_iter(profile.samples().map(|it| profile.lacks_callers(it.stack)));
        let hidden = side.cost(|sample| is_cut[sample] && choice.only_out_of_focus[index][sample]);
        (hidden, side.cost(|sample| choice.keep[index][sample]))
    });
    let share = percent(costs[1].0 as i64, sides[1].cost(|_| true) as i64);
    let message = format!(
        "{share} of {} is in incomplete stacks, which may lack what {} looks for",
        sides[1].name,
        choice.flags()
    );
    Some(Doubt { shares: costs.map(|(hidden, kept)| hidden / kept.max(1.0)), message })
}

/// A pattern may match several functions, of which one has a new name that it does not match.
fn renamed(sides: [Side<'_>; 2], choice: &Choice) -> Option<Vec<Doubt>> {
    /// So small a share can be in functions that no sample happened to hit this time.
    const CHANCE_SHARE: f64 = 0.01;
    let found = |side: usize| choice.sought().flat_map(move |(_, it)| &it.frames[side]);
    let names = [0, 1].map(|side| HashSet::<_>::from_iter(found(side).map(|(_, name)| name)));
    let [gone, new] = [0, 1].map(|index| {
        let in_both = found(index).filter(|(_, name)| names[1 - index].contains(name));
        let (stays, kept) =
            (sides[index].profile.matching(in_both.map(|it| it.0)), &choice.keep[index]);
        sides[index].cost(|it| kept[it] && !stays[it]) / sides[index].cost(|it| kept[it]).max(1.0)
    });
    let missing = names[0].difference(&names[1]).min()?;
    let message = format!(
        "{} matches `{missing}` in {} and not in {}\nWas it renamed or inlined?",
        choice.flags(),
        sides[0].name,
        sides[1].name
    );
    // What is gone may still be there, unless it is what is new. Whatever has grown outside the
    // focus may be it too.
    let outside = [0, 1].map(|index| {
        let [outside, kept] = [&choice.only_out_of_focus[index], &choice.keep[index]];
        sides[index].cost(|it| outside[it]) / sides[index].cost(|it| kept[it]).max(1.0)
    });
    let shares = [Some([-gone, -new]), (gone - new > CHANCE_SHARE).then_some(outside)];
    Some(
        shares
            .into_iter()
            .flatten()
            .map(|shares| Doubt { shares, message: message.clone() })
            .collect(),
    )
}

fn estimate(sides: [Side<'_>; 2]) -> Option<Doubt> {
    let side = sides.iter().find(|side| side.is_estimate)?;
    let message = format!(
        "{} is a call graph, which gives only an estimate of what these filters keep\n\
         Use real stacks, as from `unspool count -o FILE.pb.gz`, or focus outside the recursion.",
        side.name
    );
    Some(Doubt { shares: [0.0, f64::INFINITY], message })
}
