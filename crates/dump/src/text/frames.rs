//! The lines of one stack. Deep recursion is shown once, with a count.

use std::io;
use std::sync::Arc;

use anstyle::Style;
use unspool_profile::Kind;
use unspool_profile::text::Variable;

use super::{DETAIL, FUNCTION, HEADING, Page, SOURCE};
use crate::Frame;

/// The longest cycle of calls that is looked for.
const MAX_PERIOD: usize = 32;
/// Fewer frames than this are easier to read than a note that stands for them.
const MIN_HIDDEN: usize = 8;

pub fn write(
    page: &mut Page<'_>,
    frames: &[Arc<Frame>],
    variables: &[Vec<Variable>],
) -> io::Result<()> {
    for (depth, (frame, variables)) in frames.iter().zip(variables).enumerate() {
        write_frame(page, depth, frame)?;
        for Variable { name, value, .. } in variables {
            page.line(Style::new(), format_args!("{:26}{name} = {value}", ""))?;
        }
    }
    let mut depth = variables.len();
    while depth < frames.len() {
        let (period, repeats) = cycle(&frames[depth..]).unwrap_or((1, 0));
        for (depth, frame) in (depth..).zip(&frames[depth..depth + period]) {
            write_frame(page, depth, frame)?;
        }
        if repeats > 0 {
            let last = depth + period - 1;
            let which = match period {
                1 => format!("#{depth} repeats"),
                _ => format!("#{depth} to #{last} repeat"),
            };
            page.line(HEADING, format_args!("  ...   {which} {repeats} more times"))?;
        }
        depth += period * (1 + repeats);
    }
    Ok(())
}

/// The length of a cycle that `frames` start with, and how often it comes again.
fn cycle<T: PartialEq>(frames: &[T]) -> Option<(usize, usize)> {
    (1..=MAX_PERIOD.min(frames.len())).find_map(|period| {
        let (first, rest) = frames.split_at(period);
        let repeats = rest.chunks_exact(period).take_while(|&round| round == first).count();
        (repeats >= 2 && repeats * period >= MIN_HIDDEN).then_some((period, repeats))
    })
}

fn write_frame(page: &mut Page<'_>, depth: usize, frame: &Frame) -> io::Result<()> {
    let source = &frame.source;
    if frame.interrupted {
        page.line(HEADING, "        <signal handler called>")?;
    }
    page.put(Style::new(), format_args!("  #{depth:<4} "))?;
    match source.inlined {
        true => page.put(DETAIL, format_args!("{:<14}  ", "inlined"))?,
        // A runtime names its stubs as it does a script's functions, with no address.
        false if frame.kind.is_script() || frame.kind == Kind::Jit && frame.address.0 == 0 => {
            page.put(DETAIL, format_args!("{:<14}  ", frame.kind.name()))?
        }
        false => page.put(DETAIL, format_args!("{:#014x}  ", frame.address.0))?,
    }
    page.put(FUNCTION, source.function.as_deref().unwrap_or("??"))?;
    if let Some(file) = &source.file {
        let line = source.line.map(|line| format!(":{line}")).unwrap_or_default();
        page.put(Style::new(), " at ")?;
        page.put(SOURCE, format_args!("{file}{line}"))?;
    }
    if let Some(module) = frame.module.as_ref().filter(|_| !source.inlined) {
        let address = frame.module_address.filter(|_| source.function.is_none());
        let address = address.map(|address| format!("+{address:#x}")).unwrap_or_default();
        page.put(DETAIL, format_args!(" in {}{address}", module.file_name()))?;
    }
    page.end_line()
}

#[cfg(test)]
mod tests {
    use super::cycle;

    #[test]
    fn only_long_recursion_is_a_cycle() {
        assert_eq!(cycle(b"aaaaaaaaaab"), Some((1, 9)));
        assert_eq!(cycle(b"aabaabaabaabaa"), Some((3, 3)));
        assert_eq!(cycle(b"aaab"), None);
        assert_eq!(cycle(b"xaaaaaaaaaaaa"), None);
    }
}
