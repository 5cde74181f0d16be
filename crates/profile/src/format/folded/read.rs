//! Folded stacks from any tool.

use rustc_hash::FxHashMap;

use crate::read::{lines, quoted};
use crate::{Frame, FrameId, Kind, LabelsId, Metric, Profile, ReadError};

/// Weights are parsed to this many parts of one, before it is known how many the file needs.
const ONE: i128 = 10_i128.pow(Metric::MAX_DECIMALS);

pub fn read(text: &str) -> Result<Profile, ReadError> {
    let mut profile = Profile::new([Metric::samples()]);
    let mut known = FxHashMap::<&str, FrameId>::default();
    let (mut frames, mut weights) = (Vec::new(), Vec::new());
    for (number, line) in lines(text) {
        let (stack, weight) = match split(line) {
            _ if line.starts_with("# ") => continue,
            Err(_) if line.trim_start().starts_with('#') => continue,
            result => result.map_err(|cause| ReadError::Line { number, cause })?,
        };
        for name in stack.trim().trim_matches(';').split(';') {
            frames
                .push(*known.entry(name).or_insert_with(|| profile.add_frame(frame(name.trim()))));
        }
        weights.push((profile.add_stack(frames.drain(..), None), weight));
    }
    if weights.is_empty() {
        return Err(ReadError::Empty);
    }

    let total: i128 = weights.iter().map(|&(_, weight)| weight).sum();
    let step = |decimals| 10_i128.pow(Metric::MAX_DECIMALS - decimals);
    let enough = |&decimals: &u32| {
        total / step(decimals + 1) > i128::from(i64::MAX / 2)
            || weights.iter().all(|&(_, weight)| weight % step(decimals) == 0)
    };
    let decimals = (0..Metric::MAX_DECIMALS).find(enough).unwrap_or(Metric::MAX_DECIMALS);
    profile.restart(vec![Metric { decimals, ..Metric::samples() }]);
    for (stack, weight) in weights {
        let value = (weight + step(decimals) / 2) / step(decimals);
        profile.add_sample(stack, LabelsId::NONE, &[value.try_into().unwrap_or(i64::MAX)]);
    }
    Ok(profile)
}

fn split(line: &str) -> Result<(&str, i128), String> {
    let Some((stack, weight)) = line.rsplit_once(char::is_whitespace) else {
        return Err(format!("expected frames, a space and a weight, but found {}", quoted(line)));
    };
    match parse_weight(weight) {
        Ok(weight) => Ok((stack, weight)),
        Err(cause) => Err(format!("the weight {} {cause}", quoted(weight))),
    }
}

fn parse_weight(text: &str) -> Result<i128, &'static str> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    // Through a float, a large count would lose its last digits.
    if let Ok(whole @ 0..) = whole.parse::<i64>()
        && !text.starts_with('-')
        && fraction.len() <= Metric::MAX_DECIMALS as usize
        && fraction.bytes().all(|digit| digit.is_ascii_digit())
    {
        let part = ONE / 10_i128.pow(fraction.len() as u32);
        return Ok(i128::from(whole) * ONE + fraction.parse().unwrap_or(0) * part);
    }
    match text.parse::<f64>() {
        Ok(value) if value < 0.0 => Err("is negative"),
        Ok(value) if value < i64::MAX as f64 => {
            Ok(value as i128 * ONE + (value.fract() * ONE as f64).round() as i128)
        }
        Ok(value) if value.is_finite() => Err("is too large"),
        _ if text.contains(',') && text.starts_with(|c: char| c.is_ascii_digit()) => {
            Err("has a comma; write it as 1234 or 1.5")
        }
        _ => Err("is not a number"),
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
