//! Where unspool's own time goes, from a profile of itself.

use anyhow::Result;

/// Some of unspool's work, and parts of the names of the functions that all of it goes through.
pub type Part = (&'static str, &'static [&'static str]);

/// Prints the share of the `folded` stacks that each part has. A stack counts for the first that
/// it fits.
pub fn print_shares(folded: &str, parts: &[Part]) -> Result<()> {
    let mut samples = vec![0.0; parts.len() + 1];
    for line in folded.lines() {
        let part = parts.iter().position(|(_, names)| names.iter().any(|name| line.contains(name)));
        samples[part.unwrap_or(parts.len())] +=
            line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?;
    }
    for (part, own) in parts.iter().map(|part| part.0).chain(["the rest"]).zip(&samples) {
        println!("{:>8.0}%  {part}", 100.0 * own / samples.iter().sum::<f64>());
    }
    Ok(())
}
