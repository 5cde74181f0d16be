//! Counted events, each a metric: page faults, system calls, the calls of a function.

use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_profile::text::grouped;
use unspool_profile::{FrameId, Kind, Metric, Profile, Timeline, Unit};
use unspool_sample::{Counted, EventId, Options, Report, Trigger};

use crate::{Collector, Sheet, Stacks};

/// Collects the stacks of one event.
pub struct Counts {
    what: Counted,
    period: Option<u32>,
    event: EventId,
    start: u64,
    /// By stack.
    counts: Vec<u64>,
    timeline: Option<Timeline>,
    /// Whether a stack has stood for more than one event.
    is_sampled: bool,
}

impl Counts {
    /// Takes a stack once in each `period`, or else as often as is cheap.
    pub fn new(what: Counted, period: Option<u32>) -> Self {
        let (event, counts) = Default::default();
        Self { what, period, event, start: 0, counts, timeline: None, is_sampled: false }
    }
}

impl Collector for Counts {
    fn subscribe(&mut self, options: &mut Options) {
        self.event = options.add(Trigger::Count { what: self.what.clone(), period: self.period });
        self.timeline = (!options.frugal).then(Timeline::default);
    }

    fn metrics(&self) -> Vec<Metric> {
        let unit = if self.what.is_clock() { Unit::Nanoseconds } else { Unit::Count };
        vec![Metric::new(&self.what.name, unit)]
    }

    fn start(&mut self, time: u64) {
        self.start = time;
    }

    fn add(&mut self, report: Report<'_>, stacks: &mut Stacks) {
        let Report::Sample(sample) = report else { return };
        let stack = stacks.add(&sample);
        self.counts.resize(self.counts.len().max(stack + 1), 0);
        self.counts[stack] += sample.weight;
        self.is_sampled |= sample.weight > 1;
        let time = Duration::from_nanos(sample.time.saturating_sub(self.start));
        self.timeline.iter_mut().for_each(|timeline| timeline.add(time, stack, sample.weight));
    }

    fn write(&mut self, sheet: &mut Sheet<'_>) {
        let mut samples = FxHashMap::default();
        let correction = sheet.losses.correction(self.event);
        self.is_sampled |= correction != 1.0;
        // Rounding the running sum keeps the total right.
        let (mut sum, corrected) = (0, |sum: u64| (sum as f64 * correction).round() as u64);
        for (stack, count) in std::mem::take(&mut self.counts).into_iter().enumerate() {
            sum += count;
            let count =
                if correction == 1.0 { count } else { corrected(sum) - corrected(sum - count) };
            if count > 0 {
                let mut frames = sheet.frames(stack);
                trim_tracing(&mut frames, sheet.profile);
                let named = sheet.profile.add_stack(frames, sheet.reason(stack));
                let labels = sheet.labels(stack, &[]);
                samples.insert(stack, sheet.add(named, labels, 0, &[count]));
            }
        }
        if sheet.is_first() {
            let timeline = self.timeline.as_ref();
            sheet.lead_with(
                0,
                timeline.map(|all| all.renumber(|stack| samples.get(&stack).copied())),
            );
        }
        let lost = sheet.losses.of(self.event);
        sheet.count_lost(lost.records);
        let name = &self.what.name;
        if std::mem::take(&mut self.is_sampled) {
            sheet.profile.notes.push(format!("{name} is sampled, so its counts are estimates"));
        }
        let is_whole_run = self.timeline.is_some();
        if let Some(period @ 2..) = self.period.filter(|_| is_whole_run && sum + lost.records == 0)
        {
            let period = grouped(&period.to_string());
            let note = format!("{name} never reached its period of {period}; try a smaller -c");
            sheet.profile.notes.push(note);
        }
        if lost.records > 0 {
            let more = grouped(&lost.weight.max(lost.records).to_string());
            sheet
                .profile
                .notes
                .push(format!("{more} more of {name} were lost; a larger -c loses fewer"));
        }
    }
}

/// Takes off the kernel's frames that are there only because the event is traced.
fn trim_tracing(frames: &mut Vec<FrameId>, profile: &Profile) {
    const STARTS: [&str; 7] = [
        "perf_trace_",
        "perf_syscall_",
        "__traceiter_",
        "syscall_trace_enter",
        "trace_syscall_e",
        "__perf_event_task_",
        "perf_event_task_",
    ];
    let is_tracing = |&id: &FrameId| {
        let frame = profile.frame(id);
        let name = frame.function.unwrap_or_default();
        frame.kind == Kind::Kernel && STARTS.iter().any(|start| name.starts_with(start))
    };
    frames.truncate(frames.iter().position(is_tracing).unwrap_or(frames.len()));
}
