//! A program's variable, as text.

/// A longer string is cut.
pub const MAX_CHARACTERS: usize = 200;

/// An argument or a local variable of a frame.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Its value, or in angle brackets why that is not known.
    pub value: String,
    /// Whether it is an argument.
    pub is_argument: bool,
}

/// `text` in quotes, with escapes. If it is cut, dots follow.
pub fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(MAX_CHARACTERS).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}
