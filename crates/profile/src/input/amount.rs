//! Decimal numbers in text formats, which are added up exactly.

use crate::Metric;

/// A number in billionths. How many decimals a file needs is known only at its end.
pub type Amount = i128;

pub const ONE: Amount = 10_i128.pow(Metric::MAX_DECIMALS);

/// The error completes a sentence about the number.
pub fn parse(text: &str) -> Result<Amount, &'static str> {
    // Through a float, a large count would lose its last digits.
    if let Ok(whole) = text.parse::<i64>() {
        return Ok(Amount::from(whole) * ONE);
    }
    if let Some((whole, fraction)) = text.split_once('.')
        && let Ok(whole) = whole.parse::<i64>()
        && fraction.len() <= Metric::MAX_DECIMALS as usize
        && fraction.bytes().all(|digit| digit.is_ascii_digit())
    {
        let part = fraction.parse().unwrap_or(0) * ONE / 10_i128.pow(fraction.len() as u32);
        return Ok(Amount::from(whole) * ONE + if text.starts_with('-') { -part } else { part });
    }
    let starts_with_digit = text.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit());
    match text.parse::<f64>() {
        Ok(value) if value.abs() < i64::MAX as f64 => {
            Ok(value as Amount * ONE + (value.fract() * ONE as f64).round() as Amount)
        }
        Ok(value) if value.is_finite() => Err("is too large"),
        _ if starts_with_digit && text.contains(',') => Err("has a comma; write it as 1234 or 1.5"),
        _ => Err("is not a number"),
    }
}

/// The fewest decimals that hold all of `amounts` exactly, or the most with which their sum fits.
pub fn decimals(amounts: impl Iterator<Item = Amount> + Clone) -> u32 {
    let size = amounts.clone().map(Amount::abs).fold(0, Amount::saturating_add);
    let enough = |&decimals: &u32| {
        size / step(decimals + 1) > Amount::from(i64::MAX / 2)
            || amounts.clone().all(|amount| amount % step(decimals) == 0)
    };
    (0..Metric::MAX_DECIMALS).find(enough).unwrap_or(Metric::MAX_DECIMALS)
}

/// `amount` as a value of a metric with so many decimals. One that is too large stays so.
pub fn value(amount: Amount, decimals: u32) -> i64 {
    let size = (amount.abs() + step(decimals) / 2) / step(decimals);
    i64::try_from(size).unwrap_or(i64::MAX) * amount.signum() as i64
}

fn step(decimals: u32) -> Amount {
    10_i128.pow(Metric::MAX_DECIMALS - decimals)
}
