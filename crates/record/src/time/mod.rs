//! Time on a CPU, time off it, or both.

mod ledger;
mod waits;
mod wakers;

use std::path::Path;
use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_profile::{Frame, FrameId, Kind, Metric, Profile, Thread, Timeline, Unit, label, text};
use unspool_sample::{EventId, Losses, Options, Report, Trigger, Wait, Waker};
use unspool_unwind::Reason;

use self::ledger::{Ledger, State};
use self::waits::OpenWaits;
use crate::{Collector, Sheet, Stacks};

/// The nanoseconds in a unit of waiting time.
const MICROSECOND: u64 = 1000;

/// Collects where threads spend their time.
#[derive(Default)]
pub struct Time {
    /// The time between samples, if running time is wanted.
    period: Option<Duration>,
    /// The shortest wait that counts, if waits are wanted.
    shortest: Option<Duration>,
    wants_wakers: bool,
    wants_tasks: bool,
    timer_event: Option<EventId>,
    wait_event: Option<EventId>,
    waker_event: Option<EventId>,
    task_event: Option<EventId>,
    ledger: Ledger,
    waits: OpenWaits,
    /// The nanoseconds on a CPU that the profiles so far hold.
    counted: u64,
}

impl Time {
    /// Counts samples, `hertz` of them in each second on a CPU.
    pub fn on_cpu(hertz: u32) -> Self {
        let period = Duration::from_secs(1) / hertz;
        Self {
            period: Some(period),
            ledger: Ledger::new(period.as_nanos() as u64),
            ..Self::default()
        }
    }

    /// Times the waits that last at least `shortest`.
    pub fn off_cpu(shortest: Duration) -> Self {
        Self { shortest: Some(shortest), ledger: Ledger::new(MICROSECOND), ..Self::default() }
    }

    /// Both, as one metric.
    pub fn wall(hertz: u32, shortest: Duration) -> Self {
        Self { period: Self::on_cpu(hertz).period, ..Self::off_cpu(shortest) }
    }

    /// The same, with the stack that ended each wait if it `wants_wakers`, and with the time of
    /// suspended tasks if it `wants_tasks`.
    pub fn with(self, wants_wakers: bool, wants_tasks: bool) -> Self {
        Self { wants_wakers, wants_tasks, ..self }
    }

    fn add_wait(
        &mut self,
        Wait { thread, asleep, runnable, ran, .. }: Wait<'_>,
        stacks: &mut Stacks,
    ) {
        let end = runnable.end;
        let (stack, from, waker) = self.waits.end(thread.tid, asleep.start, end);
        if asleep.start < end {
            let stack = stack.unwrap_or_else(|| stacks.add_missing(thread, Reason::StackLost));
            for (state, waker, span) in
                [(State::Asleep, waker, asleep), (State::Runnable, None, runnable)]
            {
                let span = span.start.max(from)..span.end.max(from);
                self.ledger.add((stack, waker), state, span.end - span.start, span);
            }
        }
        if ran > 0 {
            let stack = self.waits.take_last_running(thread.tid);
            let stack = stack.unwrap_or_else(|| stacks.add_missing(thread, Reason::NotSampled));
            self.ledger.spend(stack, State::Running, end.saturating_sub(ran)..end);
        }
    }

    fn lost(&self, losses: &Losses) -> u64 {
        let events = [self.timer_event, self.wait_event, self.waker_event, self.task_event];
        events.into_iter().flatten().map(|it| losses.of(it).records).sum()
    }

    /// The whole periods of CPU time that the kernel has counted and that no sample stands for.
    fn unsampled(&mut self, sheet: &Sheet<'_>) -> u64 {
        let (Some(used), unit) = (sheet.cpu_time, self.ledger.unit) else { return 0 };
        self.counted += self.ledger.running_time() + self.lost(&sheet.losses) * unit;
        let periods = (used.as_nanos() as u64).saturating_sub(self.counted) / unit;
        self.counted += periods * unit;
        periods
    }
}

impl Collector for Time {
    fn subscribe(&mut self, options: &mut Options) {
        let is_measured = self.shortest.is_some();
        self.timer_event =
            self.period.map(|period| options.add(Trigger::Timer { period, is_measured }));
        self.wait_event = self.shortest.map(|shortest| options.add(Trigger::Waits { shortest }));
        self.waker_event = self.wants_wakers.then(|| options.add(Trigger::Wakers));
        self.task_event = self.wants_tasks.then(|| options.add(Trigger::Tasks));
        self.ledger.timeline = (!options.frugal).then(Timeline::default);
    }

    fn metrics(&self) -> Vec<Metric> {
        vec![match (self.period, self.shortest) {
            (_, None) => Metric::samples(),
            (None, _) => Metric::new("off-cpu", Unit::Microseconds),
            _ => Metric::new("wall", Unit::Microseconds),
        }]
    }

    fn start(&mut self, time: u64) {
        self.ledger.start = time;
    }

    fn add(&mut self, report: Report<'_>, stacks: &mut Stacks) {
        match report {
            Report::Sample(sample) if Some(sample.event) == self.wait_event => {
                self.waits.begin(
                    sample.thread.tid,
                    sample.time,
                    sample.read_at,
                    stacks.add(&sample),
                );
            }
            Report::Sample(sample) if Some(sample.event) == self.waker_event => {
                let (waker, woken) = Waker::of(sample.key);
                self.waits.wake(woken, (waker, stacks.add(&sample)));
            }
            Report::Sample(sample) if Some(sample.event) == self.task_event => {
                let span = sample.time - sample.key..sample.time;
                self.ledger.add((stacks.add(&sample), None), State::Suspended, sample.weight, span);
            }
            Report::Sample(sample) => {
                let stack = stacks.add(&sample);
                if self.wait_event.is_some() {
                    self.waits.ran(sample.thread.tid, stack);
                }
                let span = sample.time.saturating_sub(sample.weight)..sample.time;
                self.ledger.spend(stack, State::Running, span);
            }
            Report::Wait(wait) => self.add_wait(wait, stacks),
            _ => {}
        }
    }

    /// A sleep that goes on has its time so far in the interval that ends.
    fn carry_over(&mut self, time: u64, losses: &Losses, stacks: &Stacks, next: &mut Stacks) {
        for (tid, mut wait) in std::mem::take(&mut self.waits).into_open() {
            // The end of its wait can be among the lost records.
            if self.lost(losses) > 0 && !Path::new(&format!("/proc/{tid}")).exists() {
                continue;
            }
            // How long a thread has been waiting for a CPU is known only once it gets one.
            if !is_runnable(tid) {
                self.ledger.spend(wait.stack, State::Asleep, wait.counted_to.min(time)..time);
                wait.counted_to = wait.counted_to.max(time);
            }
            wait.stack = next.copy(stacks, wait.stack);
            wait.woken_by = wait.woken_by.map(|(waker, stack)| (waker, next.copy(stacks, stack)));
            self.waits.reopen(tid, wait);
        }
    }

    fn write(&mut self, sheet: &mut Sheet<'_>) {
        sheet.count_lost(self.lost(&sheet.losses));
        match self.shortest {
            None => sheet.profile.period = self.period,
            Some(Duration::ZERO) => {}
            Some(shortest) => {
                let [limit, sum] = [shortest, sheet.losses.short_waits]
                    .map(|time| text::nanoseconds(time.as_nanos() as f64));
                sheet.profile.notes.push(format!("waits under {limit} are left out, {sum} in all"));
            }
        }
        let unsampled = self.unsampled(sheet);
        let mut samples = FxHashMap::default();
        for (key, (stack, waker), state, weight) in self.ledger.take_weights() {
            let mut frames = sheet.frames(stack);
            if state != State::Running {
                trim_scheduler(&mut frames, sheet.profile);
            }
            frames.extend(waker.map(|waker| wakers::frames(waker, sheet)).unwrap_or_default());
            if state == State::Runnable {
                frames.push(sheet.profile.add_frame(Frame::named("[runnable]")));
            }
            let label = self.shortest.map(|_| (label::STATE, state.name()));
            let labels = sheet.labels(stack, label.as_slice());
            let named = sheet.profile.add_stack(frames, sheet.reason(stack));
            samples.insert(key, sheet.add(named, labels, 0, &[weight]));
        }
        let mut timeline =
            self.ledger.timeline.take().map(|all| all.renumber(|key| samples.get(&key).copied()));
        if unsampled > 0 {
            add_unsampled(unsampled, sheet, timeline.as_mut());
        }
        if sheet.is_first() {
            sheet.lead_with(0, timeline);
        }
    }
}

/// Only the sum is known, so it belongs to no real thread, and is spread evenly over the time.
fn add_unsampled(periods: u64, sheet: &mut Sheet<'_>, timeline: Option<&mut Timeline>) {
    let name = "[not sampled]";
    let labels = sheet.profile.add_thread(Thread { pid: 0, tid: 0, process: name, name }, []);
    let stack = sheet.profile.add_stack([], Some(Reason::NotSampled.name()));
    let sample = sheet.add(stack, labels, 0, &[periods]);
    if let Some(timeline) = timeline {
        let whole = Duration::ZERO..Duration::from_nanos(sheet.span.end - sheet.span.start);
        timeline.add_span(whole, sample, periods);
    }
}

/// Every wait ends in the scheduler, and then in the tracing that took its stack. Without those,
/// the leaf is what the thread waits on.
fn trim_scheduler(frames: &mut Vec<FrameId>, profile: &Profile) {
    let is_scheduler = |&id: &FrameId| {
        let frame = profile.frame(id);
        frame.kind == Kind::Kernel && matches!(frame.function, Some("schedule" | "__schedule"))
    };
    frames.truncate(frames.iter().position(is_scheduler).unwrap_or(frames.len()));
}

fn is_runnable(tid: u32) -> bool {
    // The state follows the thread's name, which is in parentheses.
    let stat = std::fs::read(format!("/proc/{tid}/task/{tid}/stat")).unwrap_or_default();
    stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
}
