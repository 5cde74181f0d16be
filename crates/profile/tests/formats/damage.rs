//! Damaged files: each is refused, or gives a profile that every command can work on.

use std::io::sink;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use prost::encoding::{decode_varint, encode_varint};
use unspool_profile::{Diff, Estimates, Format, Profile};
use unspool_testkit::fuzz_factor;

use crate::callgrind::XDEBUG;
use crate::example::{bytes, recording, text, try_read};
use crate::readers::{CALLGRIND, CLEAN, plain_pprof};

const EDGES: [u64; 9] =
    [0, 1, 7, u32::MAX as u64, 1 << 32, 1 << 61, (1 << 63) - 2, 1 << 63, u64::MAX];
const ODD_NUMBERS: [&str; 6] = ["-1", "-9223372036854775807", "0.000000001", "1e308", "null", ""];

/// Puts `profile` through all that `report` and `diff` can do with it.
fn work_on(mut profile: Profile) {
    for format in Format::ALL {
        bytes(&profile, format);
    }
    let metric = profile.default_metric;
    profile.top(metric).by_total().table(20, Some(80));
    profile.tree(metric, true, 0.005).table(Some(80));
    profile.completeness(metric);
    if let Some(estimates) = Estimates::of(&profile, metric) {
        estimates.mark_tree(&mut profile.tree(metric, false, 0.0), &profile.top(metric));
        estimates.is_exact(profile.frame_ids().take(1));
    }
    recording().adopt_paths(&profile);
    for other in [recording(), profile.clone()] {
        if let Ok(diff) = Diff::new((&profile, None), (&other, None), None) {
            diff.table(&diff.functions(false), None);
            diff.describe(diff.total(), diff.total());
            Format::ALL.into_iter().for_each(|format| diff.write(format, &mut sink()).unwrap());
        }
        let _ = Profile::merge(&[profile.clone(), other]);
    }
    profile.keep_time(Duration::from_millis(100)..Duration::MAX);
}

/// The texts that unspool writes, and some that others do.
fn texts() -> Vec<String> {
    let own = [Format::Firefox, Format::Callgrind, Format::Folded].map(|f| text(&recording(), f));
    own.into_iter()
        .chain([CALLGRIND, XDEBUG, CLEAN, "a;b 1 2\na 0 -3.5\n"].map(String::from))
        .collect()
}

/// Copies a protobuf message, with each number in it passed through `edit`.
fn rewrite(mut message: &[u8], edit: &mut dyn FnMut(u64) -> u64) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    while !message.is_empty() {
        let (key, number) = (decode_varint(&mut message).ok()?, decode_varint(&mut message).ok()?);
        encode_varint(Some(key).filter(|key| key >> 3 > 0)?, &mut out);
        if key & 7 == 0 {
            encode_varint(edit(number), &mut out);
            continue;
        }
        let inner = message.split_off(..number as usize).filter(|_| key & 7 == 2)?;
        let is_message = rewrite(inner, &mut |number| number).is_some();
        let inner = if is_message { rewrite(inner, edit) } else { rewrite_list(inner, edit) }?;
        encode_varint(inner.len() as u64, &mut out);
        out.extend(inner);
    }
    Some(out)
}

/// The same for packed numbers. A text in ASCII passes for those.
fn rewrite_list(mut list: &[u8], edit: &mut dyn FnMut(u64) -> u64) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    while !list.is_empty() {
        encode_varint(edit(decode_varint(&mut list).ok()?), &mut out);
    }
    Some(out)
}

fn number() -> impl Strategy<Value = String> {
    prop_oneof![
        select(&EDGES[..]).prop_map(|edge| edge.to_string()),
        select(&ODD_NUMBERS[..]).prop_map(String::from),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 256 * fuzz_factor(), rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_bytes(which: Index, edits in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        let mut files = Vec::from_iter(texts().into_iter().map(String::into_bytes));
        files.push(plain_pprof(&recording()));
        let data = which.get_mut(&mut files);
        for (at, byte) in edits {
            *at.get_mut(data) = byte;
        }
        let _ = try_read(data).map(work_on);
    }

    #[test]
    fn any_numbers_in_a_text(which: Index, edits in prop::collection::vec((any::<Index>(), number()), 1..4)) {
        let texts = texts();
        let runs = which.get(&texts).as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let mut runs = Vec::from_iter(runs);
        let numbers = Vec::from_iter((0..runs.len()).filter(|&at| runs[at][0].is_ascii_digit()));
        for (at, number) in &edits {
            runs[*at.get(&numbers)] = number.as_bytes();
        }
        let _ = try_read(runs.concat()).map(work_on);
    }

    #[test]
    fn any_order_of_lines(which: Index, edits in prop::collection::vec(any::<(Index, Index)>(), 1..6)) {
        let texts = texts();
        let mut lines = Vec::from_iter(which.get(&texts).lines());
        for (from, to) in edits {
            *to.get_mut(&mut lines) = *from.get(&lines);
        }
        let _ = try_read(lines.join("\n")).map(work_on);
    }

    #[test]
    fn any_numbers_in_pprof(edits in prop::collection::vec((any::<Index>(), select(&EDGES[..])), 1..4)) {
        let sound = plain_pprof(&recording());
        let mut numbers = Vec::new();
        let same = rewrite(&sound, &mut |number| { numbers.push(number); number });
        prop_assert_eq!(same.as_ref(), Some(&sound));
        for (at, number) in edits {
            *at.get_mut(&mut numbers) = number;
        }
        let mut numbers = numbers.into_iter();
        let _ = try_read(rewrite(&sound, &mut |_| numbers.next().unwrap()).unwrap()).map(work_on);
    }
}
