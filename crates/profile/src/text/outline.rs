//! The gist of a C++ or Rust name, which in full can fill a screen.

use std::borrow::Cow;

/// `name` without its return type, and with `…` for the arguments of templates and calls.
pub fn outline(name: &str) -> Cow<'_, str> {
    // A space before a parenthesis starts a file or a label, unless it is inside the parameters.
    let is_call = |(at, _)| !name[..at].ends_with([' ', '.']);
    let has_parameters = name.ends_with(')') && name.match_indices('(').next().is_some_and(is_call);
    if !name.contains("::") && !has_parameters {
        return name.into();
    }
    let mut outline = String::new();
    let (mut rest, mut name_start) = (name, 0);
    // Only a space before the parameters and before `operator` can end a return type.
    let mut in_name = false;
    while let Some(character) = rest.chars().next() {
        let starts_word = !outline.ends_with(|c: char| c.is_alphanumeric() || c == '_');
        let is_operator = starts_word && rest.starts_with("operator");
        let length = match character {
            _ if is_operator => operator_length(rest),
            '<' | '(' | '{' | '[' => match group_length(rest) {
                Some(length) => length,
                None => return name.into(),
            },
            _ => character.len_utf8(),
        };
        let piece;
        (piece, rest) = rest.split_at(length);
        let is_call = character == '(' && outline.ends_with(|c| !matches!(c, ':' | '.' | ' '));
        in_name |= is_operator || is_call;
        match character {
            '<' if length > 2 && !outline.is_empty() => outline += "<…>",
            '(' if length > 2 && is_call => outline += "(…)",
            _ => outline += piece,
        }
        if character == ' ' && !in_name && !rest.starts_with('(') && rest.contains('(') {
            name_start = outline.len();
        }
    }
    outline.split_off(name_start).into()
}

/// The brackets in `operator()` and `operator<<` open no group.
fn operator_length(text: &str) -> usize {
    let symbol = &text["operator".len()..];
    let end = symbol.find(|c| !"<>=-".contains(c)).unwrap_or(symbol.len());
    "operator".len() + if symbol.starts_with("()") { 2 } else { end }
}

/// The length of the bracketed group that `text` starts with, unless it never closes.
fn group_length(text: &str) -> Option<usize> {
    let (mut depth, mut previous) = (0, 0);
    let last = text.bytes().position(|byte| {
        match byte {
            b'<' | b'(' | b'{' | b'[' => depth += 1,
            b'>' if previous == b'-' => {}
            b'>' | b')' | b'}' | b']' => depth -= 1,
            _ => {}
        }
        previous = byte;
        depth == 0
    });
    Some(last? + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_function_s_own_name() {
        for (name, expected) in [
            (
                "std::pair<int, int> std::map<K, std::less<K> >::find<K>(K const&) const",
                "std::map<…>::find<…>(…) const",
            ),
            ("bool std::operator< <char>(S const&, S const&)", "std::operator< <…>(…)"),
            ("void Less::operator()<I>(I, I)", "Less::operator()<…>(…)"),
            ("operator new(unsigned long)", "operator new(…)"),
            (
                "(anonymous namespace)::run(int)::{lambda(int)#1}::go()",
                "(anonymous namespace)::run(…)::{lambda(int)#1}::go()",
            ),
            ("visit(Node*, void (*)(Node*, int))", "visit(…)"),
            ("helper(int) (parse.cc)", "helper(…) (parse.cc)"),
            ("core::ptr::drop_in_place<Box<dyn Fn() -> u8>>", "core::ptr::drop_in_place<…>"),
        ] {
            assert_eq!(outline(name), expected);
        }
    }

    #[test]
    fn leaves_other_names_alone() {
        for name in [
            "<module> (a b.py)",
            "A::run (a.rb)",
            "http.(*Server).Serve",
            "<A as B>::f",
            "a::b<c",
            "é::é",
        ] {
            assert_eq!(outline(name), name);
        }
    }
}
