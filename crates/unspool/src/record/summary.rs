//! What `record` prints when it ends.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use unspool_gpu::Unjoined;
use unspool_profile::text::{grouped, percent, printable};
use unspool_profile::{Interpreters, Metric, Profile, Unit, label};
use unspool_unwind::Reason;

use crate::report::FOLDED;

const HOTTEST: usize = 10;
const SITES: usize = 8;
/// A target that has had no sample in this many periods was waiting.
const IDLE_PERIODS: u32 = 20;

pub fn print(profile: &Profile) {
    say(&text(profile));
}

pub fn print_files(files: &[PathBuf]) {
    let names =
        files.iter().filter(|file| file.as_os_str() != "-").map(|file| file.to_string_lossy());
    let names: Vec<_> = names.collect();
    if !names.is_empty() {
        say(&format!("wrote {}\n", printable(&names.join(" and "))));
    }
}

/// The terminal can be gone by now, which must not cost the profile.
fn say(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn is_waits(metric: &Metric) -> bool {
    matches!(&*metric.name, "off-cpu" | "wall")
}

/// A line such as `1.20 s asleep, 3.00 ms runnable`, if the profile has waits.
fn time_by_state(profile: &Profile) -> String {
    let Some(metric) = profile.metrics().iter().position(is_waits) else { return String::new() };
    let mut totals = BTreeMap::<_, i64>::new();
    for sample in profile.samples() {
        if let Some(state) = profile.label(sample.labels, label::STATE) {
            *totals.entry(state).or_default() += sample.values[metric];
        }
    }
    let parts: Vec<_> = totals
        .iter()
        .map(|(state, &time)| format!("{} {state}", profile.metrics()[metric].display(time)))
        .collect();
    if parts.is_empty() { String::new() } else { parts.join(", ") + "\n" }
}

fn text(profile: &Profile) -> String {
    let metric = profile.default_metric;
    let sampling = profile.sampling.unwrap_or_default();
    // What is in use can be nothing at all.
    let is_memory = profile.metrics()[metric].is_of_allocations();
    let allocated = profile.metrics().iter().position(|it| is_memory && it.name == "alloc_space");
    let has_cost = (0..profile.metrics().len()).find(|&it| profile.total(it) != 0);
    let metric = allocated.or(has_cost.filter(|_| profile.total(metric) == 0)).unwrap_or(metric);
    let stacks = profile.completeness(metric);
    let count = |number: u64| grouped(&number.to_string());
    let seconds = profile.duration.unwrap_or_default().as_secs_f64();
    // With ptrace, one walk can stand for several samples.
    let samples = if profile.period.is_some() { profile.total(0) as u64 } else { sampling.walks };
    let (noun, lost) = (if samples == 1 { "sample" } else { "samples" }, count(sampling.lost));
    let mut text = format!("\n{} {noun} in {seconds:.2} s, {lost} lost\n", count(samples));
    text += &time_by_state(profile);
    text.extend(profile.notes.iter().map(|note| format!("{}\n", printable(note))));
    if stacks.total == 0 {
        let advice = match profile.period.filter(|_| profile.notes.is_empty() && sampling.lost == 0)
        {
            Some(period) if profile.duration > Some(period * IDLE_PERIODS) => {
                ", since the target hardly ran; --wall shows where it waits"
            }
            Some(_) => "; try a longer run or a higher -F",
            None => "",
        };
        return format!("{text}the profile is empty{advice}\n");
    }

    let in_kernel = percent(sampling.walks_in_kernel as i64, sampling.walks as i64);
    let complete = percent(stacks.complete, stacks.total);
    text += &format!(
        "{complete} of stacks are complete, and {in_kernel} of walks finished in the kernel\n"
    );
    for (name, weight) in &stacks.reasons {
        let walks = Reason::ALL.iter().map(|reason| (reason.name(), reason.explanation()));
        let mut known =
            walks.chain(Unjoined::ALL.map(|reason| (reason.name(), reason.explanation())));
        let explanation = known.find(|reason| reason.0 == name).map_or("", |reason| reason.1);
        let share = Some(percent(*weight, stacks.total)).filter(|share| share != "0.0%");
        text += &format!("{:>7} {name}: {explanation}\n", share.as_deref().unwrap_or("<0.1%"));
    }
    let columns =
        rustix::termios::tcgetwinsize(std::io::stderr()).ok().map(|size| size.ws_col.into());
    let columns = columns.filter(|&columns| columns > 0);
    let (shown, sites) = (&profile.metrics()[metric], site_tables(profile));
    let heading = match sites.is_empty() {
        true => "\n".to_owned(),
        false => format!("\n{} {}\n", shown.display(profile.total(metric)), printable(&shown.name)),
    };
    if is_waits(shown) {
        text += &(heading + &profile.waiters_table(metric, HOTTEST, columns));
    } else if !is_memory && !is_of_events(shown) {
        text += &(heading + &hottest(profile, metric, columns));
    }
    for (metric, title) in sites {
        let total = profile.metrics()[metric].display(profile.total(metric));
        text += &format!(
            "\n{total} {}\n{}",
            printable(title),
            profile.site_table(metric, SITES, columns)
        );
    }
    text + "\n"
}

fn hottest(profile: &Profile, metric: usize, columns: Option<usize>) -> String {
    let table = |profile: &Profile| profile.top(metric).table(HOTTEST, columns);
    let interpreters = Interpreters::of(profile);
    if !interpreters.dominate(profile, metric) {
        return table(profile);
    }
    let mut folded = profile.clone();
    interpreters.fold(&mut folded);
    format!("{}{FOLDED}; `unspool report --show all` lists them.\n", table(&folded))
}

fn is_of_events(metric: &Metric) -> bool {
    let is_other = metric.is_of_allocations() || metric.name.starts_with("gpu");
    matches!(metric.unit, Unit::Count | Unit::Nanoseconds) && !is_other
}

/// The metrics whose sites are shown, and what each is called.
fn site_tables(profile: &Profile) -> Vec<(usize, &str)> {
    let find = |name| profile.metrics().iter().position(|metric| metric.name == name);
    let in_use = find("inuse_space");
    // The peak is news only if much of it has been freed.
    let is_news =
        |&peak: &usize| Some(profile.total(peak) / 10 * 9) > in_use.map(|it| profile.total(it));
    let memory = [
        (in_use, "in use at the end"),
        (find("peak_space").filter(is_news), "in use at the peak"),
        (find("alloc_space"), "allocated"),
    ];
    let events = profile.metrics().iter().enumerate().filter(|(_, metric)| is_of_events(metric));
    let memory = memory.into_iter().filter_map(|(metric, title)| Some((metric?, title)));
    memory.chain(events.map(|(index, metric)| (index, metric.name.as_str()))).collect()
}
