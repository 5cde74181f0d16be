//! Sizes on the command line.

/// Parses `65536`, `64K`, `256MiB` or `1.5G`, in powers of 1,024.
pub fn parse(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_uppercase();
    let is_unit = |prefix: &&str| matches!(unit.strip_prefix(prefix), Some("" | "B" | "I" | "IB"));
    let power = ["", "K", "M", "G", "T"].iter().position(is_unit)?;
    Some((number.trim().parse::<f64>().ok()? * 1024_f64.powi(power as i32)) as u64)
}
