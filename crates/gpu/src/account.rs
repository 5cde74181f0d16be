//! What one process reports in one session, on its way into the ledger.

use rustc_hash::FxHashMap;

use crate::IndexMap;
use crate::join::{Join, Match};
use crate::ledger::{Cost, Launch, Ledger, Name, Origin, Unjoined, Work};
use crate::pcs::Pc;
use crate::protocol::{ExecutionItem, Item, Tag, Totals};

/// How many launches are remembered. CUPTI's buffers hold a few thousand executions each.
const WINDOW: usize = 1 << 17;
const MAX_THREADS: usize = 1 << 16;

/// An execution, and when it ended on the sampler's clock.
type Run = (Work, Cost, u64);

pub struct Account {
    /// An index into [`Ledger::processes`].
    process: u32,
    /// What `CUDA_VISIBLE_DEVICES` calls each of the process's devices.
    devices: Vec<Name>,
    calls: Vec<Name>,
    /// The number and the name of each thread's latest NVTX range.
    ranges: FxHashMap<u32, (u32, Name)>,
    join: Join<Launch, Run>,
    /// Why these have no launch is known only at the end.
    unmatched: IndexMap<Work, (Cost, u64)>,
    /// What the shim says that it has sent, and what has come.
    sent: Totals,
    received: Totals,
    /// The sampler's clock less CUPTI's.
    clock_offset: u64,
}

impl Account {
    pub fn new(process: u32) -> Self {
        let (devices, calls, ranges, unmatched, sent, received) = Default::default();
        let join = Join::new(WINDOW);
        Self { process, devices, calls, ranges, join, unmatched, sent, received, clock_offset: 0 }
    }

    pub fn name_devices(&mut self, ledger: &mut Ledger, visible: &[u8]) {
        let names = visible.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
        let names = names.take_while(|name| !name.is_empty());
        self.devices = names.map(|name| ledger.names.add(name)).collect();
    }

    pub fn name_calls(&mut self, ledger: &mut Ledger, names: &[u8]) {
        let names = names.split(|&byte| byte == 0);
        self.calls = names.map(|name| ledger.names.add(plain_call(name))).collect();
    }

    pub fn add_launch(&mut self, ledger: &mut Ledger, tid: u32, tag: Tag, stack: u32) {
        let call = self.calls.get(tag.call.wrapping_sub(1)).copied();
        let range = self.ranges.get(&tid).filter(|range| range.0 == tag.range).map(|range| range.1);
        ledger.counts.ranges_lost += u64::from(tag.range != 0 && range.is_none());
        self.received.launches += 1;
        let settle = settle(ledger, &mut self.unmatched);
        self.join.add_launch(tag.correlation, Launch { stack, call, range }, settle);
    }

    /// Takes what thread `tid` gave to the probe `message` at `time`.
    pub fn add_message(&mut self, ledger: &mut Ledger, tid: u32, time: u64, mut bytes: &[u8]) {
        let mut names = Vec::new();
        while !bytes.is_empty() {
            let item = Item::take(&mut bytes);
            if item.and_then(|item| self.add_item(ledger, tid, time, &mut names, item)).is_none() {
                ledger.counts.damaged_messages += 1;
                return;
            }
        }
    }

    /// `names` holds the message's texts so far, and the name of each that has been used.
    fn add_item<'a>(
        &mut self,
        ledger: &mut Ledger,
        tid: u32,
        time: u64,
        names: &mut Vec<(&'a [u8], Option<Name>)>,
        item: Item<'a>,
    ) -> Option<()> {
        let mut name = |index: u16| {
            let (text, name) = names.get_mut(usize::from(index))?;
            Some(*name.get_or_insert_with(|| ledger.names.add(text)))
        };
        match item {
            Item::Header(header) => {
                self.sent = header.totals;
                self.clock_offset = time.wrapping_sub(header.now);
            }
            Item::Name(text) => names.push((text, None)),
            Item::Execution(execution) => {
                let name = name(execution.name)?;
                self.add_execution(ledger, name, &execution, time)?;
            }
            Item::Pc(pc) => {
                let (function, stall) = (name(pc.function)?, name(pc.stall)?);
                let key = Pc { crc: pc.crc, function, offset: pc.offset, stall };
                if ledger.pcs.add(key, pc.samples) {
                    self.received.pc_samples += u64::from(pc.samples);
                }
            }
            Item::Range(range) => {
                if self.ranges.len() >= MAX_THREADS {
                    self.ranges.clear();
                }
                let name = ledger.names.add_range(names.get(usize::from(range.name))?.0);
                self.ranges.insert(tid, (range.number, name));
            }
        }
        Some(())
    }

    fn add_execution(
        &mut self,
        ledger: &mut Ledger,
        name: Name,
        &ExecutionItem { correlation, device, stream, start, end, .. }: &ExecutionItem,
        time: u64,
    ) -> Option<()> {
        let nanoseconds = end.checked_sub(start)?;
        self.received.nanoseconds = self.received.nanoseconds.checked_add(nanoseconds)?;
        self.received.executions += 1;
        let known = self.devices.get(device as usize).copied();
        let device = known.unwrap_or_else(|| ledger.names.add(device.to_string().as_bytes()));
        ledger.occupy(device, start..end);
        let stream = ledger.stream(stream);
        let work = Work { process: self.process, name, device: Some(device), stream };
        let end = end.wrapping_add(self.clock_offset).min(time);
        let run = (work, Cost { nanoseconds, executions: 1 }, end);
        self.join.add_execution(correlation, run, settle(ledger, &mut self.unmatched));
        Some(())
    }

    /// Ends the session at `time`. Without the shim's `last` totals, those of its last message do.
    pub fn close(mut self, ledger: &mut Ledger, last: Option<Totals>, time: u64) {
        let (sent, received) = (last.unwrap_or(self.sent), self.received);
        let missing = |of: fn(&Totals) -> u64| of(&sent).saturating_sub(of(&received));
        let lost = Cost {
            nanoseconds: missing(|totals| totals.nanoseconds),
            executions: missing(|totals| totals.executions),
        };
        let launches_lost = missing(|totals| totals.launches);

        let reason = if launches_lost > 0 { Unjoined::LaunchLost } else { Unjoined::NotSeen };
        let unmatched = self.unmatched.drain(..).map(|(work, (cost, end))| (work, cost, end));
        for (work, cost, end) in self.join.into_unmatched().chain(unmatched) {
            ledger.add(Origin::Unjoined(reason), work, cost, end);
        }
        if lost.executions > 0 {
            let name = ledger.names.add(b"[GPU work]");
            let work = Work { process: self.process, name, device: None, stream: None };
            ledger.add(Origin::Unjoined(Unjoined::ExecutionLost), work, lost, time);
        }
        let counts = &mut ledger.counts;
        for (count, more) in [
            (&mut counts.launches, sent.launches.max(received.launches)),
            (&mut counts.launches_lost, launches_lost),
            (&mut counts.executions_lost, lost.executions),
            (&mut counts.executions_dropped, sent.dropped),
            (&mut counts.executions_untimed, sent.untimed),
            (&mut counts.pc_samples_lost, missing(|totals| totals.pc_samples)),
            (&mut counts.pc_samples_dropped, sent.pc_dropped),
        ] {
            *count = count.saturating_add(more);
        }
    }
}

fn settle(
    ledger: &mut Ledger,
    unmatched: &mut IndexMap<Work, (Cost, u64)>,
) -> impl FnMut(Match<Launch>, Run) {
    |found, (work, cost, end)| match found {
        Match::Launch(launch) => ledger.add(Origin::Launch(launch), work, cost, end),
        Match::Forgotten => ledger.add(Origin::Unjoined(Unjoined::Forgotten), work, cost, end),
        Match::None => {
            let (sum, last_end) = unmatched.entry(work).or_default();
            sum.nanoseconds += cost.nanoseconds;
            sum.executions += cost.executions;
            *last_end = end;
        }
    }
}

/// `cudaLaunchKernel` for `cudaLaunchKernel_ptsz_v7000`, and for `__cudaLaunchKernel`.
pub fn plain_call(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == b'_').find(|part| !part.is_empty()).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use zerocopy::IntoBytes;

    use super::*;
    use crate::ledger::Counts;
    use crate::protocol::{
        self, HeaderItem, ITEM_EXECUTION, ITEM_HEADER, ITEM_NAME, ITEM_PC, ITEM_RANGE,
    };

    fn message(totals: Totals, correlation: u32, nanoseconds: u64) -> Vec<u8> {
        let header = HeaderItem { kind: ITEM_HEADER as u16, totals, ..Default::default() };
        let (kind, start, end) = (ITEM_EXECUTION as u16, 1, 1 + nanoseconds);
        let execution = ExecutionItem { kind, correlation, start, end, ..Default::default() };
        [header.as_bytes(), [ITEM_NAME as u16, 1].as_bytes(), b"k\0\0\0", execution.as_bytes()]
            .concat()
    }

    fn time_by_reason(ledger: &Ledger) -> Vec<(Option<Unjoined>, u64)> {
        let row = |((origin, _), cost): (&(Origin, Work), &Cost)| match *origin {
            Origin::Launch(_) => (None, cost.nanoseconds),
            Origin::Unjoined(reason) => (Some(reason), cost.nanoseconds),
        };
        ledger.rows.iter().map(row).collect()
    }

    #[test]
    fn gpu_work_that_outlives_the_window_keeps_its_time() {
        let (mut ledger, mut account) = (Ledger::default(), Account::new(0));
        (0..=WINDOW as u64).for_each(|id| account.add_launch(&mut ledger, 1, id.into(), 0));
        account.add_message(&mut ledger, 1, 0, &message(Totals::default(), 0, 5));
        account.add_message(&mut ledger, 1, 0, &message(Totals::default(), 1, 7));
        let stray = message(Totals::default(), 1 << 20, 2);
        (0..WINDOW + 3).for_each(|_| account.add_message(&mut ledger, 1, 0, &stray));
        account.close(&mut ledger, None, 0);
        let strays = (Some(Unjoined::NotSeen), 2 * (WINDOW as u64 + 3));
        assert_eq!(time_by_reason(&ledger), [(Some(Unjoined::Forgotten), 5), (None, 7), strays]);
        let executions: u64 = ledger.rows.values().map(|cost| cost.executions).sum();
        assert_eq!(executions, WINDOW as u64 + 5);
    }

    #[test]
    fn the_gpu_shims_totals_show_what_was_lost() {
        let (mut ledger, mut account) = (Ledger::default(), Account::new(0));
        account.add_launch(&mut ledger, 1, (3 << 42 | 1).into(), 0);
        let (launches, executions, nanoseconds, pc_samples) = (3, 5, 100, 6);
        let sent = Totals { launches, executions, nanoseconds, pc_samples, ..Totals::default() };
        account.add_message(&mut ledger, 1, 0, &message(sent, 2, 30));
        account.add_message(&mut ledger, 1, 0, &message(sent, 2, 30)[..90]);
        account.close(&mut ledger, None, 0);
        let reasons = [(Some(Unjoined::LaunchLost), 30), (Some(Unjoined::ExecutionLost), 70)];
        assert_eq!(time_by_reason(&ledger), reasons);
        let counts = Counts {
            launches: 3,
            launches_lost: 2,
            executions_lost: 4,
            ranges_lost: 1,
            pc_samples_lost: 6,
            damaged_messages: 1,
            ..Counts::default()
        };
        assert_eq!(ledger.counts, counts);
    }

    #[test]
    fn a_gpu_launch_has_its_own_threads_range_and_the_plain_name_of_its_call() {
        let (mut ledger, mut account) = (Ledger::default(), Account::new(0));
        account.name_calls(&mut ledger, b"cuLaunchKernel\0__cudaLaunchKernel_ptsz_v7000");
        account.name_devices(&mut ledger, b" 3,1");
        for (tid, name) in [(1, b"a\0\0\0"), (2, b"b\0\0\0")] {
            let range =
                [[ITEM_NAME as u16, 1].as_bytes(), name, [ITEM_RANGE as u16, 0, 9, 0].as_bytes()]
                    .concat();
            account.add_message(&mut ledger, tid, 0, &range);
        }
        account.add_launch(&mut ledger, 1, (9 << 42 | 2 << 32 | 5).into(), 0);
        account.add_launch(&mut ledger, 1, 6.into(), 0);
        account.add_message(&mut ledger, 1, 0, &message(Totals::default(), 5, 1));
        let Some(((Origin::Launch(launch), work), _)) = ledger.rows.first() else { panic!() };
        let names =
            [launch.call, launch.range, work.device].map(|it| ledger.names.get(it.unwrap()));
        assert_eq!((names, ledger.counts.ranges_lost), (["cudaLaunchKernel", "a", "3"], 0));
    }

    #[test]
    fn gpu_samples_that_arrive_are_not_lost() {
        let (mut ledger, mut account) = (Ledger::default(), Account::new(0));
        let pc = protocol::PcItem { kind: ITEM_PC as u16, samples: 4, ..Default::default() };
        let sent = Totals { pc_samples: 6, ..Totals::default() };
        account.add_message(&mut ledger, 1, 0, &[&message(sent, 1, 1), pc.as_bytes()].concat());
        account.close(&mut ledger, None, 0);
        assert_eq!(ledger.counts.pc_samples_lost, 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..Default::default() })]

        #[test]
        fn damaged_gpu_messages_never_panic(
            damage in prop::collection::vec((0..104usize, prop_oneof![0..6u8, 254..=255u8]), 0..12),
        ) {
            let (mut ledger, mut account) = (Ledger::default(), Account::new(0));
            let mut bytes = message(Totals::default(), 1, 1);
            for (index, byte) in damage {
                bytes[index] = byte;
                account.add_message(&mut ledger, 1, 9, &bytes);
            }
            let received = account.received.nanoseconds;
            account.close(&mut ledger, Some(Totals::default()), 9);
            let kept: u64 = ledger.rows.values().map(|cost| cost.nanoseconds).sum();
            prop_assert_eq!(kept, received);
        }
    }
}
