//! Names and numbers as people read them.

mod json;
mod outline;
mod variable;

use std::borrow::Cow;

pub use json::write_json;
pub(crate) use outline::outline;
pub use variable::{MAX_CHARACTERS, Variable, quoted};

/// Escapes whatever could steer a terminal, end a line, reorder text or break XML.
/// Every name from a profiled program goes through this on its way to a terminal or a text file.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unprintable) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_unprintable(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// Escapes what JSON allows in a string and a terminal would obey. The value stays the same.
pub fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\x7f'.. if is_unprintable(character) => {
                escaped += &format!("\\u{:04x}", u32::from(character))
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character,
            // Line and paragraph separators, and the controls of bidirectional text.
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
            // The byte-order mark, and two characters that XML forbids.
            | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Cuts the middle out of `text` so that it has at most `width` characters.
pub fn shortened(text: &str, width: usize) -> Cow<'_, str> {
    let length = text.chars().count();
    if length <= width {
        return text.into();
    }
    let kept = width.saturating_sub(1);
    let (head, tail) = (kept - kept / 3, kept / 3);
    text.chars().take(head).chain(['…']).chain(text.chars().skip(length - tail)).collect()
}

/// A function's name for a terminal, in at most `width` characters. Arguments are the first to go.
pub fn fitted(name: &str, width: usize) -> String {
    let name = printable(name);
    if name.chars().count() <= width {
        name.into()
    } else {
        shortened(&outline(&name), width).into()
    }
}

/// What follows the numbers of a row in a table.
pub(crate) fn estimate_mark(is_estimate: bool) -> char {
    if is_estimate { '≈' } else { ' ' }
}

/// A last line for a table in which any row has that mark.
pub(crate) fn estimate_legend(has_estimates: bool) -> &'static str {
    if has_estimates { "≈ marks an estimate, since a call graph has no stacks\n" } else { "" }
}

/// `part` as a percentage of `whole`, with one decimal. Only all of it is `100.0%`.
pub fn percent(part: i64, whole: i64) -> String {
    let share = if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 };
    format!("{:.1}%", if part < whole { share.min(99.9) } else { share })
}

/// Puts commas between the thousands of a decimal number.
pub fn grouped(number: &str) -> String {
    let first_digit = usize::from(number.starts_with('-'));
    let mut grouped = number.to_owned();
    let mut position = number.find('.').unwrap_or(number.len());
    while position > first_digit + 3 {
        position -= 3;
        grouped.insert(position, ',');
    }
    grouped
}

/// A time in the unit that suits it.
pub fn nanoseconds(time: f64) -> String {
    scaled(time, 1000.0, &["ns", "µs", "ms", "s"])
}

/// A size in the unit that suits it.
pub fn bytes(size: f64) -> String {
    scaled(size, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    if value == 0.0 {
        return "0".to_owned();
    }
    let mut unit = 0;
    while value.abs() >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    format!("{value:.*} {}", if unit == 0 { 0 } else { 2 }, units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unprintable_characters_are_escaped() {
        assert_eq!(
            printable("a\x1b[2J\n\u{9b}\u{202e}'函数\\"),
            r"a\u{1b}[2J\n\u{9b}\u{202e}'函数\"
        );
    }

    #[test]
    fn numbers_read_well() {
        assert_eq!(grouped("-123456.7891"), "-123,456.7891");
        assert_eq!(nanoseconds(1_234_567.0), "1.23 ms");
        assert_eq!(bytes(1536.0), "1.50 KiB");
        assert_eq!(percent(99_999, 100_000), "99.9%");
        assert_eq!(shortened("αβγδεζηθικλ", 7), "αβγδ…κλ");
    }
}
