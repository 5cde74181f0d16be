//! The collector of allocations, which joins each release to its sample.

use std::collections::VecDeque;
use std::process::Command;

use rustc_hash::FxHashMap;
use unspool_profile::text::{bytes, grouped};
use unspool_profile::{Metric, Unit, label};
use unspool_record::{Collector, Error, Sheet, StackIndex, Stacks};
use unspool_sample::{
    EventId, LiveBlocks, Losses, Options, Release, Report, Sampler, Scope, Trigger,
};
use unspool_target::Process;

use crate::frames::trim_allocator;
use crate::holdings::{Block, Cut, Holdings};
use crate::ledger::{Amount, Fate, Ledger};
use crate::program::JAVA;
use crate::reach::Reach;

/// The mean bytes between two samples, unless another number is asked for.
pub const DEFAULT_INTERVAL: u32 = 512 << 10;
/// Beyond this, the kernel's arithmetic is too coarse for small blocks.
pub const MAX_INTERVAL: u32 = 64 << 20;

/// The index of `inuse_space`, which is shown first, as in Go.
const IN_USE: usize = 3;
/// How many frees can come between the start of a `realloc` and the news that it has failed.
const REVOCABLE_FREES: usize = 4096;

/// Collects which code allocates memory.
#[derive(Default)]
pub struct Allocations {
    interval: u32,
    releases: EventId,
    is_continuous: bool,
    reach: Reach,
    live_blocks: Option<LiveBlocks>,
    by_process: FxHashMap<u32, Holdings>,
    ledger: Ledger,
    /// The stacks of the live blocks, as the next interval numbers them.
    carried: FxHashMap<StackIndex, StackIndex>,
    /// The latest frees, each with its process and key. The ledger has not closed them yet.
    just_freed: VecDeque<(u32, u64, Block)>,
    /// What the programs that have ended in this interval had not freed, if there are intervals.
    leftovers: Vec<Block>,
    /// In all intervals, since such a mapping stays.
    lost_unmaps: u64,
    is_ending: bool,
}

impl Allocations {
    /// Samples once in `interval` bytes on average, or every allocation if that is 1.
    pub fn new(interval: u32) -> Self {
        Self { interval, ..Self::default() }
    }

    fn allocate(&mut self, pid: u32, key: u64, block: Block) {
        // Whatever was there has been released in some way that is not seen.
        let length = if LiveBlocks::is_block(key) { 0 } else { block.size };
        self.release(pid, key, length, block.born);
        self.ledger.raise(&block, block.born);
        let holdings = self.by_process.entry(pid).or_default();
        match length {
            0 => holdings.blocks.insert(key, block),
            _ => holdings.mappings.insert(key, block),
        };
    }

    /// Returns one of the blocks that it has released.
    fn release(&mut self, pid: u32, key: u64, length: u64, time: u64) -> Option<Block> {
        let holdings = self.by_process.get_mut(&pid)?;
        if length == 0 {
            let block = holdings.blocks.remove(&key)?;
            self.ledger.lower(&block, time);
            self.just_freed.push_back((pid, key, block));
            let excess = self.just_freed.len().saturating_sub(REVOCABLE_FREES);
            self.just_freed.drain(..excess).for_each(|old| self.ledger.close(&old.2, true));
            return Some(block);
        }
        let cuts = holdings.unmap(key, length);
        for Cut { whole, gone, rest } in &cuts {
            self.ledger.lower(whole, time);
            self.ledger.close(gone, true);
            rest.iter().for_each(|piece| self.ledger.raise(piece, time));
        }
        cuts.first().map(|cut| cut.gone)
    }

    /// Takes back a free, since the `realloc` that was to make it has failed.
    fn restore(&mut self, pid: u32, key: u64, time: u64) -> Option<()> {
        let holdings = self.by_process.get_mut(&pid).filter(|it| !it.blocks.contains_key(&key))?;
        let index = self.just_freed.iter().rposition(|it| (it.0, it.1) == (pid, key))?;
        let (.., block) = self.just_freed.remove(index)?;
        holdings.blocks.insert(key, block);
        self.ledger.raise(&block, time);
        Some(())
    }

    /// What a program has not freed by its end counts as in use at the end, which is how a leak shows.
    fn end_program(&mut self, pid: u32, time: u64) {
        let Holdings { blocks, mappings } = self.by_process.remove(&pid).unwrap_or_default();
        for (key, block) in blocks.into_iter().chain(mappings) {
            let live_blocks = self.live_blocks.as_ref().filter(|_| LiveBlocks::is_block(key));
            let was_freed = live_blocks.is_some_and(|live| !live.remove(key));
            self.ledger.lower(&block, time);
            match self.is_continuous && !was_freed {
                true => self.leftovers.push(block),
                false => self.ledger.close(&block, was_freed),
            }
        }
    }

    /// Finds the blocks whose frees were lost.
    fn sweep(&mut self, time: u64) {
        let Some(live) = &self.live_blocks else { return };
        for holdings in self.by_process.values_mut() {
            for (_, block) in holdings.blocks.extract_if(|&key, _| !live.contains(key)) {
                self.ledger.lower(&block, time);
                self.ledger.close(&block, true);
            }
        }
    }

    fn notes(&self, losses: &Losses) -> Vec<String> {
        let (samples, releases) = (losses.of(self.reach.event), losses.of(self.releases));
        let count = |number: u64| grouped(&number.to_string());
        let mut notes = vec![match self.interval {
            1 => "every allocation is recorded".to_owned(),
            mean => format!(
                "allocations are sampled once in {}, so sizes are estimates",
                bytes(mean.into())
            ),
        }];
        if samples.records > 0 {
            let (lost, size) = (count(samples.records), bytes(samples.weight as f64));
            notes.push(format!("{lost} allocations were lost, which stood for about {size}; a larger --alloc-interval loses fewer"));
        }
        if let frees @ 1.. = releases.records - releases.weight {
            notes.push(format!(
                "{} frees were noticed late, so the peak may be too high",
                count(frees)
            ));
        }
        if self.lost_unmaps > 0 {
            notes.push(format!(
                "{} calls of munmap were lost, whose memory may show as in use",
                count(self.lost_unmaps)
            ));
        }
        notes
    }
}

impl Collector for Allocations {
    fn subscribe(&mut self, options: &mut Options) {
        self.reach.event = options.add(Trigger::Allocations { interval: self.interval });
        self.releases = options.add(Trigger::Releases);
        self.is_continuous = options.frugal;
    }

    fn metrics(&self) -> Vec<Metric> {
        vec![
            Metric::new("alloc_objects", Unit::Count),
            Metric::new("alloc_space", Unit::Bytes),
            Metric::new("inuse_objects", Unit::Count),
            Metric::new("inuse_space", Unit::Bytes),
            Metric::new("peak_space", Unit::Bytes),
        ]
    }

    fn prepare(&mut self, command: &mut Command, sampler: &mut dyn Sampler) -> Result<(), Error> {
        self.live_blocks = sampler.live_blocks();
        self.reach.prepare(command, self.interval, sampler)
    }

    fn attach(&mut self, _scope: &Scope, sampler: &mut dyn Sampler) -> Result<(), Error> {
        self.live_blocks = sampler.live_blocks();
        self.reach.attach(sampler)
    }

    fn start(&mut self, time: u64) {
        self.ledger = Ledger::new(time, !self.is_continuous);
    }

    fn add(&mut self, report: Report<'_>, stacks: &mut Stacks) {
        match report {
            Report::Sample(sample) => {
                let stack = stacks.add_after_call(&sample);
                // Every mapping is reported.
                let interval = if LiveBlocks::is_block(sample.key) { self.interval } else { 1 };
                let block = Block::sampled(
                    stack,
                    sample.time.max(self.ledger.start),
                    sample.weight,
                    interval,
                );
                self.allocate(sample.thread.program.pid, sample.key, block);
            }
            Report::Release(Release { time, pid, key, length: 0, moved: Some(_), .. }) => {
                self.restore(pid, key, time);
            }
            Report::Release(Release { time, pid, key, length, moved, .. }) => {
                if let Some((old, (start, size))) = self.release(pid, key, length, time).zip(moved)
                {
                    self.allocate(pid, start, Block { born: time, size, is_object: true, ..old });
                }
            }
            Report::End { time, pid, ran } => {
                if let Some((program, space)) = ran {
                    let regions = space.regions().iter();
                    let files = regions.filter_map(|it| it.in_module(it.range.start));
                    self.reach.look_back(program, &Vec::from_iter(files.map(|it| &**it.0.elf())));
                }
                self.end_program(pid, time);
            }
            _ => {}
        }
    }

    fn serve(&mut self, sampler: &mut dyn Sampler) {
        match self.is_ending {
            true => self.reach.note_survivors(sampler),
            false => self.reach.keep_up(sampler),
        }
    }

    fn flush(&mut self) -> bool {
        self.is_ending = true;
        false
    }

    fn carry_over(&mut self, time: u64, _losses: &Losses, stacks: &Stacks, next: &mut Stacks) {
        // The end of a process goes unseen if it has left its cgroup, or if records were lost.
        let is_gone = |pid: &u32| Process::new(*pid).live_thread().is_err();
        for pid in self.by_process.keys().copied().filter(is_gone).collect::<Vec<_>>() {
            self.end_program(pid, time);
        }
        for block in self.by_process.values_mut().flat_map(Holdings::all) {
            self.carried.entry(block.stack).or_insert_with(|| next.copy(stacks, block.stack));
        }
    }

    fn write(&mut self, sheet: &mut Sheet<'_>) {
        let end = sheet.span.end;
        if sheet.losses.of(self.releases).records + sheet.losses.of(self.reach.event).records > 0 {
            self.sweep(end);
        }
        self.lost_unmaps += sheet.losses.of(self.releases).weight;
        self.just_freed.drain(..).for_each(|freed| self.ledger.close(&freed.2, true));
        // Memory goes with its process, but once all have ended, what they leaked is the result.
        let is_result = self.is_ending && self.by_process.is_empty();
        for block in std::mem::take(&mut self.leftovers) {
            self.ledger.close(&block, !is_result);
        }
        let mut ledger = std::mem::replace(&mut self.ledger, Ledger::new(end, false));
        let carried = std::mem::take(&mut self.carried);
        for block in self.by_process.values_mut().flat_map(Holdings::all) {
            ledger.close(block, false);
            if let Some(&stack) = carried.get(&block.stack) {
                block.stack = stack;
                self.ledger.raise(block, end);
            }
        }
        add_samples(ledger, sheet);
        sheet.count_lost(sheet.losses.of(self.reach.event).records);
        sheet.profile.notes.extend(self.notes(&sheet.losses));
        // A launcher loads the JVM some time after it has started.
        let has_jvm = sheet.profile.modules().any(|module| module.file_name() == "libjvm.so");
        if has_jvm && !self.reach.remarks.iter().any(|remark| remark.ends_with(JAVA)) {
            self.reach.remarks.push(format!("the program {JAVA}"));
        }
        sheet.profile.notes.extend(self.reach.missed());
        sheet.profile.notes.extend(self.reach.remarks.iter().cloned());
    }
}

fn add_samples(mut ledger: Ledger, sheet: &mut Sheet<'_>) {
    let peaks = ledger.finish(sheet.span.end);
    let mut samples = FxHashMap::default();
    for (stack, (row, peak)) in ledger.rows.iter().zip(peaks).enumerate() {
        let none = Amount::default();
        let mut named = None;
        for (fate, (allocated, in_use, peak)) in Fate::ALL.into_iter().zip([
            (row.freed, none, 0),
            (row.kept, row.in_use, 0),
            (none, none, peak),
        ]) {
            let objects = |amount: Amount| amount.objects.round() as u64;
            let values = [objects(allocated), allocated.bytes, objects(in_use), in_use.bytes, peak];
            if values == [0; 5] {
                continue;
            }
            let named = *named.get_or_insert_with(|| {
                let mut frames = sheet.frames(stack);
                trim_allocator(&mut frames, sheet.profile);
                sheet.profile.add_stack(frames, sheet.reason(stack))
            });
            let labels = sheet.labels(stack, &[(label::MEMORY, fate.name())]);
            samples.insert(fate.key(stack), sheet.add(named, labels, 0, &values));
        }
    }
    if sheet.is_first() {
        sheet.lead_with(
            IN_USE,
            ledger.timeline.map(|all| all.renumber(|key| samples.get(&key).copied())),
        );
    }
}
