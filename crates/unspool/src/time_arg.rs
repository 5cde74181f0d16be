//! `TIME` on the command line.

use std::time::Duration;

/// Parses `10`, `0.5s`, `250ms`, `100us`, `2m` or `1h`. A bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match unit {
        "ns" => Some(1e-9),
        "us" | "µs" => Some(1e-6),
        "ms" => Some(1e-3),
        "" | "s" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let seconds =
        scale.zip(number.trim().parse::<f64>().ok()).map(|(scale, number)| scale * number);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or_else(|| "expected a time such as 10, 1.5s, 250ms, 2m or 1h".to_owned())
}

/// Like [`parse`], but refuses zero.
pub fn parse_positive(text: &str) -> Result<Duration, String> {
    Some(parse(text)?)
        .filter(|time| !time.is_zero())
        .ok_or_else(|| "it must be above zero".to_owned())
}
