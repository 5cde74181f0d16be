//! From the bytes that a terminal sends to keys.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Char(char),
    Enter,
    Escape,
    Backspace,
    Up,
    Down,
    /// The screen has to be drawn again.
    Redraw,
    /// The terminal has gone.
    Hangup,
}

/// Decodes one read. A terminal sends each sequence whole, so an escape at the end is the key.
pub fn decode(bytes: &[u8]) -> Vec<Key> {
    let text = String::from_utf8_lossy(bytes);
    let (mut characters, mut keys) = (text.chars().peekable(), Vec::new());
    while let Some(character) = characters.next() {
        keys.extend(match character {
            '\x1b' if characters.next_if(|next| "[O".contains(*next)).is_some() => {
                match characters.find(|last| ('@'..='~').contains(last)) {
                    Some('A') => Some(Key::Up),
                    Some('B') => Some(Key::Down),
                    Some('C') => Some(Key::Enter),
                    Some('D') => Some(Key::Escape),
                    _ => None,
                }
            }
            '\x1b' => Some(Key::Escape),
            '\r' | '\n' => Some(Key::Enter),
            '\x08' | '\x7f' => Some(Key::Backspace),
            '\x0c' => Some(Key::Redraw),
            _ => (!character.is_control()).then_some(Key::Char(character)),
        });
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_sequence_types_nothing() {
        let keys = decode("\x1b[A\x1bOB\x1b[15;2~é\x1b".as_bytes());
        assert_eq!(keys, [Key::Up, Key::Down, Key::Char('é'), Key::Escape]);
    }
}
