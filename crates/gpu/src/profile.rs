//! From the ledger to a profile's samples.

use rustc_hash::FxHashMap;
use unspool_profile::{Frame, FrameId, Kind, LabelsId, Profile, label};
use unspool_record::{Sheet, StackIndex};
use unspool_symbols::demangle;

use crate::account::plain_call;
use crate::ledger::{Launch, Ledger, Origin, Work};
use crate::pcs::NamedPcs;
use crate::shim;

/// The label that holds the open NVTX ranges, as `outer/inner`.
const RANGE: &str = "gpu.range";

/// Indices into the metrics of [`crate::Gpu`].
const TIME: usize = 0;
const EXECUTIONS: usize = 1;
const PC_SAMPLES: usize = 2;

/// Each launch site could otherwise have a stack for every line of its kernel.
const MAX_PARTS: usize = 1 << 20;

/// The frames below a kernel's own, and the PC samples there.
type Spots = Vec<(Vec<FrameId>, u64)>;

pub fn add_samples(ledger: &Ledger, pcs: Option<&NamedPcs>, sheet: &mut Sheet<'_>) {
    let add = |sheet: &mut Sheet<'_>, frames: &[&[FrameId]], reason, labels, metric, value| {
        let stack = sheet.profile.add_stack(frames.concat(), reason);
        sheet.add(stack, labels, metric, &[value])
    };

    let mut spots = FxHashMap::<&str, Spots>::default();
    for (kernel, named) in pcs.iter().flat_map(|pcs| &pcs.kernels) {
        let root = [kernel_frame(sheet.profile, kernel)];
        for (frames, count) in named {
            let frames: Vec<_> =
                frames.iter().map(|it| sheet.profile.add_frame(it.to_frame())).collect();
            add(sheet, &[&root, &frames], None, LabelsId::NONE, PC_SAMPLES, *count);
            spots.entry(kernel).or_default().push((frames, *count));
        }
    }

    let (mut kernels, mut samples) = (FxHashMap::default(), Vec::new());
    let parts_in_a_row = (MAX_PARTS / ledger.rows.len().max(1)).max(1) as u64;
    // What one row loses to rounding goes to the next, so that the sum is exact.
    let mut sum = 0u128;
    for (row, ((origin, work), cost)) in ledger.rows.iter().enumerate() {
        let (mut frames, reason) = match origin {
            Origin::Launch(launch) => launch_frames(ledger, launch, sheet),
            Origin::Unjoined(reason) => (Vec::new(), Some(reason.name())),
        };
        let name = ledger.names.get(work.name);
        frames.push(*kernels.entry(work.name).or_insert_with(|| kernel_frame(sheet.profile, name)));
        let labels = labels(ledger, origin, work, sheet);
        samples.push(add(sheet, &[&frames], reason, labels, EXECUTIONS, cost.executions));

        let before = sum / 1000;
        sum += u128::from(cost.nanoseconds);
        let time = (sum / 1000 - before) as u64;
        let Some(spots) = spots.get(name) else {
            add(sheet, &[&frames], reason, labels, TIME, time);
            continue;
        };
        for (below, time) in share(time, spots, parts_in_a_row, row) {
            add(sheet, &[&frames, below], reason, labels, TIME, time);
        }
    }

    if sum >= 1000 {
        // PC samples have no times, so nothing that is shared out by them has one.
        let timeline = || ledger.timeline.renumber(|row| Some(samples[row]));
        sheet.lead_with(TIME, spots.is_empty().then(timeline));
    }
}

/// Shares `time` out by the samples at each spot, in at most `limit` parts, with nothing left over.
/// Each `row` rounds in its own way, so that many short launches still add up to the right shares.
fn share<T>(time: u64, spots: &[(T, u64)], limit: u64, row: usize) -> Vec<(&T, u64)> {
    /// The golden ratio, whose multiples spread most evenly between 0 and 1.
    const STEP: u32 = 0x9e37_79b9;
    let all: u128 = spots.iter().map(|spot| u128::from(spot.1)).sum();
    let rounding = (all * u128::from((row as u32).wrapping_mul(STEP) ^ (1 << 31))) >> 32;
    let pieces = u128::from(time.clamp(1, limit));
    let (mut seen, mut given) = (0, 0);
    let parts = spots.iter().map(|(spot, count)| {
        seen += u128::from(*count);
        let due = (u128::from(time) * ((pieces * seen + rounding) / all) / pieces) as u64;
        (spot, due - std::mem::replace(&mut given, due))
    });
    parts.filter(|part| part.1 > 0).collect()
}

fn kernel_frame(profile: &mut Profile, name: &str) -> FrameId {
    profile.add_frame(Frame { kind: Kind::Gpu, ..Frame::named(&demangle(name)) })
}

/// The launching stack without CUPTI and the shim, which would not be there without unspool.
fn launch_frames(
    ledger: &Ledger,
    launch: &Launch,
    sheet: &mut Sheet<'_>,
) -> (Vec<FrameId>, Option<&'static str>) {
    let stack = launch.stack as StackIndex;
    let (mut frames, reason) = (sheet.frames(stack), sheet.reason(stack));
    let profile = &mut *sheet.profile;
    let is_tool = |id: &mut FrameId| {
        let file = profile.frame(*id).module.map(|module| profile.module(module).file_name());
        file.is_some_and(|file| file == shim::NAME || file.starts_with("libcupti"))
    };
    while frames.pop_if(is_tool).is_some() {}
    // In a stripped or static runtime, no frame has the call's name.
    if let Some(call) = launch.call.map(|call| ledger.names.get(call)) {
        let is_call = |&id: &FrameId| {
            let function = profile.frame(id).function;
            function.is_some_and(|name| plain_call(name.as_bytes()) == call.as_bytes())
        };
        if !frames.iter().rev().any(is_call) {
            frames.push(profile.add_frame(Frame::named(call)));
        }
    }
    (frames, reason)
}

fn labels(ledger: &Ledger, origin: &Origin, work: &Work, sheet: &mut Sheet<'_>) -> LabelsId {
    let name = |name: Option<_>| name.map_or("", |name| ledger.names.get(name));
    let stream = work.stream.map(|stream| stream.to_string()).unwrap_or_default();
    let (device, stream) = ((label::GPU_DEVICE, name(work.device)), (label::GPU_STREAM, &*stream));
    match origin {
        Origin::Launch(launch) => {
            sheet.labels(launch.stack as StackIndex, &[device, stream, (RANGE, name(launch.range))])
        }
        Origin::Unjoined(_) => {
            let (pid, process) = &ledger.processes[work.process as usize];
            let pid = pid.to_string();
            sheet.profile.add_labels([
                device,
                stream,
                (label::PID, &pid),
                (label::PROCESS, process),
            ])
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn gpu_time_in_coarse_parts_keeps_its_total_and_its_shares() {
        let (spots, mut sums) = ([(0, 70), (1, 29), (2, 1)], [0; 3]);
        for row in 0..1000 {
            let parts = super::share(1001, &spots, 2, row);
            assert!(parts.len() <= 2);
            parts.into_iter().for_each(|(&spot, time)| sums[spot] += time);
        }
        assert_eq!(sums.iter().sum::<u64>(), 1_001_000);
        assert_eq!(sums.map(|sum| (sum + 5000) / 10_000), [70, 29, 1]);
    }
}
