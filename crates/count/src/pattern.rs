//! The patterns of `--toggle-collect`, `--only` and `--trace-children-skip`.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use glob::{Pattern, PatternError};

/// A text in which `*` and `?` are wildcards, and nothing else is special, as in Valgrind.
#[derive(Clone, Debug)]
pub struct Wildcard(Pattern);

impl FromStr for Wildcard {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        Pattern::new(&single_stars(text).replace('[', "[[]")).map(Self)
    }
}

/// `--trace-children` and its skips.
#[derive(Clone, Debug, Default)]
pub struct Children {
    /// Whether any program is counted after an `exec`.
    pub follow: bool,
    /// Those are not whose path, as it is given to `exec`, matches one of these.
    pub skip: Vec<Wildcard>,
    /// Nor are those with an argument that matches one of these.
    pub skip_by_argument: Vec<Wildcard>,
}

impl Children {
    pub(crate) fn follows(&self, path: &[u8], arguments: &[Vec<u8>]) -> bool {
        let any = |patterns: &[Wildcard], text: &[u8]| {
            patterns.iter().any(|pattern| pattern.0.matches(&String::from_utf8_lossy(text)))
        };
        self.follow
            && !any(&self.skip, path)
            && !arguments.iter().any(|argument| any(&self.skip_by_argument, argument))
    }
}

/// A function's name, with wildcards.
#[derive(Clone, Debug)]
pub struct FunctionPattern {
    text: String,
    pattern: Wildcard,
}

impl FunctionPattern {
    /// A C++ function matches with its parameters or without them. A cold part matches only if it
    /// is asked for, since it would turn collection off in the middle of its own function.
    pub(crate) fn matches(&self, name: &str) -> bool {
        if is_cold_part(name) && !self.text.contains(".cold") {
            return false;
        }
        let has_parameters = name.trim_end_matches(" const").ends_with(')');
        let bare = name.match_indices('(').map(|(at, _)| &name[..at]).filter(|_| has_parameters);
        bare.chain([name]).any(|name| self.pattern.0.matches(name))
    }
}

/// `f.cold` and `f.cold.1`, which a demangler writes as `f() [clone .cold]` or `f() (.cold.1)`.
fn is_cold_part(name: &str) -> bool {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || ".])".contains(c)).ends_with(".cold")
}

impl FromStr for FunctionPattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        Ok(Self { text: text.to_owned(), pattern: text.parse()? })
    }
}

impl fmt::Display for FunctionPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A glob for a program's file name or, if it has a slash, for the end of its path.
#[derive(Clone, Debug)]
pub struct ProgramPattern(Pattern);

impl ProgramPattern {
    pub(crate) fn matches(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        let mut tails = path.match_indices('/').map(|(at, _)| &path[at + 1..]);
        if self.0.as_str().contains('/') {
            self.0.matches(&path) || tails.any(|tail| self.0.matches(tail))
        } else {
            self.0.matches(tails.next_back().unwrap_or(&path))
        }
    }
}

impl FromStr for ProgramPattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        Pattern::new(&single_stars(text.trim_start_matches("./"))).map(Self)
    }
}

/// One star matches slashes too, and two would have a meaning of their own.
fn single_stars(text: &str) -> String {
    let mut characters: Vec<_> = text.chars().collect();
    characters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    characters.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_match_as_people_write_them() {
        for (pattern, name, expected) in [
            ("parse", "parse", true),
            ("parse", "parse_all", false),
            ("ns::parse", "ns::parse(char const*) const", true),
            ("ns::parse(char**)", "ns::parse(char**)", true),
            ("parse*", "parse.cold", false),
            ("parse*", "parse(int) [clone .cold]", false),
            ("parse*", "parse.cold.1", false),
            ("parse.cold", "parse.cold", true),
            ("main.", "main.(*T).Run", false),
            ("main.(*T).R?n", "main.(*T).Run", true),
            ("<[T] as Hash>::*", "<[T] as Hash>::hash", true),
            ("*.Benchmark*", "example.com/a/b.BenchmarkSort", true),
        ] {
            let found = pattern.parse::<FunctionPattern>().unwrap().matches(name);
            assert_eq!(found, expected, "{pattern} on {name}");
        }
    }

    #[test]
    fn programs_match_by_name_or_by_the_end_of_their_path() {
        for (pattern, expected) in [
            ("sort-*", true),
            ("sort-[0-9]?", true),
            ("*release*", false),
            ("./target/release/deps/*", true),
            ("/src/**/sort-1f", true),
            ("/target/*", false),
        ] {
            let path = Path::new("/src/target/release/deps/sort-1f");
            assert_eq!(
                pattern.parse::<ProgramPattern>().unwrap().matches(path),
                expected,
                "{pattern}"
            );
        }
    }
}
