//! What `report` says of a profile as a whole.

use serde_json::{Value, json};
use unspool_profile::text::{nanoseconds, percent, printable};
use unspool_profile::{Ending, Metric, Profile};

use super::print::{self, number};

/// The profile before it was filtered.
#[derive(Clone, Copy)]
pub struct Whole {
    pub total: i64,
    /// What percentages refer to. It differs from the total if some costs are negative.
    pub size: i64,
}

pub fn text(profile: &Profile, index: usize, whole: Whole) -> String {
    let metric = &profile.metrics()[index];
    let completeness = profile.completeness(index);
    let total = profile.total(index);
    let mut facts = print::with_unit(metric, total);
    if total != whole.total {
        facts += &format!(" of {} ({})", metric.display(whole.size), percent(total, whole.size));
    }
    if let Some(duration) = profile.duration {
        facts += &format!(" in {}", nanoseconds(duration.as_nanos() as f64));
    }
    if let Some(period) = profile.period {
        facts += &format!(" at {:.0} Hz", 1.0 / period.as_secs_f64());
    }
    // Another tool's profile does not say which of its stacks are cut short.
    if completeness.total != 0 && (profile.sampling.is_some() || !completeness.reasons.is_empty()) {
        facts += &format!(", {} complete", percent(completeness.complete, completeness.total));
    }
    if let Some(sampling) = profile.sampling {
        facts += &format!(", {} lost", sampling.lost);
    }
    let mut lines = vec![profile.title.clone(), facts];
    for (reason, cost) in &completeness.reasons {
        lines.push(format!("  {} incomplete: {reason}", percent(*cost, completeness.total)));
    }
    if whole.size != whole.total {
        let size = print::with_unit(metric, whole.size);
        lines.push(format!("Some costs are negative, so percentages are of {size}."));
    }
    let early = profile.ending.filter(|ending| ending.is_early());
    lines.extend(early.map(|ending| format!("It may not cover all the work: {ending}.")));
    if profile.metrics().len() > 1 {
        let others = profile.metrics().iter().filter(|other| *other != metric);
        let others: Vec<_> = others.map(|other| &*other.name).collect();
        lines.push(format!("Metric: {}. --metric takes {}.", metric.name, others.join(", ")));
    }
    lines.iter().chain(&profile.notes).map(|line| format!("{}\n", printable(line))).collect()
}

pub fn json(profile: &Profile, index: usize, whole: Whole) -> Value {
    let metric = &profile.metrics()[index];
    let describe = |metric: &Metric| json!({ "name": metric.name, "unit": metric.unit.name() });
    let completeness = profile.completeness(index);
    let incomplete = completeness.reasons.iter();
    json!({
        "version": 1,
        "title": profile.title,
        "notes": profile.notes,
        "metric": describe(metric),
        "metrics": profile.metrics().iter().map(describe).collect::<Value>(),
        "total": number(metric, profile.total(index)),
        "unfiltered_total": number(metric, whole.total),
        "percent_base": number(metric, whole.size),
        "ending": profile.ending.map(Ending::code),
        "duration_seconds": profile.duration.map(|time| time.as_secs_f64()),
        "period_seconds": profile.period.map(|time| time.as_secs_f64()),
        "incomplete": incomplete.map(|(why, cost)| json!({ "reason": why, "cost": number(metric, *cost) })).collect::<Value>(),
        "sampling": profile.sampling.map(|s| json!({ "lost": s.lost, "walks": s.walks, "walks_in_kernel": s.walks_in_kernel })),
    })
}
