//! Symbols to the names that programmers wrote.

mod itanium;

use std::borrow::Cow;

use symbolic_common::{Language, Name, NameMangling};
use symbolic_demangle::{Demangle, DemangleOptions};

/// Demanglers recurse on their input, and real names are far shorter.
const MAX_MANGLED: usize = 16 << 10;

/// What compilers append to the pieces and specialized copies of a function.
const CLONE_SUFFIXES: [&str; 10] = [
    "cold",
    "constprop",
    "isra",
    "part",
    "lto_priv",
    "localalias",
    "llvm",
    "__uniq",
    "specialized",
    "__part",
];

/// The C++, Rust or Swift name that `symbol` stands for, without Rust's hash. Any other is unchanged.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    if !is_mangled(symbol.as_bytes()) || symbol.len() > MAX_MANGLED {
        return symbol.into();
    }
    let language = Name::from(symbol).detect_language();
    let name = Name::new(symbol, NameMangling::Mangled, language);
    // This one gives up on a name of more than a few kilobytes.
    let bounded = || name.demangle(DemangleOptions::complete());
    let name = match language {
        Language::Cpp if itanium::is_surely_short(symbol) => {
            itanium::demangle(symbol).or_else(bounded)
        }
        Language::Cpp => bounded().map(|name| itanium::demangle(symbol).unwrap_or(name)),
        _ => bounded(),
    };
    name.map_or(symbol.into(), Cow::Owned)
}

/// Whether `symbol` starts as a C++, Rust or Swift symbol does.
pub(crate) fn is_mangled(symbol: &[u8]) -> bool {
    matches!(symbol, [b'_', b'Z' | b'R', ..] | [b'$', b's' | b'S', ..] | [b'_', b'T', b'0', ..])
}

/// The name of the function whose code `symbol` labels: `parse` for `parse.isra.0.cold`.
pub(crate) fn function_name(symbol: &[u8]) -> String {
    demangle(without_clone_suffixes(&String::from_utf8_lossy(symbol))).into_owned()
}

pub(crate) fn without_clone_suffixes(mut symbol: &str) -> &str {
    loop {
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|c| c.is_ascii_digit());
        let numbered = symbol.rsplit_once('.').filter(|(_, last)| is_number(last));
        match numbered.map_or(symbol, |(rest, _)| rest).rsplit_once('.') {
            Some((rest, suffix)) if !rest.is_empty() && CLONE_SUFFIXES.contains(&suffix) => {
                symbol = rest;
            }
            _ => return symbol,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, name) in [
            ("main", "main"),
            ("i", "i"),
            ("_Zbroken", "_Zbroken"),
            ("parse.isra.0.cold", "parse"),
            ("parse.cold.1", "parse"),
            ("state.12", "state.12"),
            (".cold", ".cold"),
            ("_ZN2ns5parseEPKci.constprop.0", "ns::parse(char const*, int)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123456", "core::fmt::write"),
            ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"),
            ("$s4main3add1a1bS2i_SitF", "main.add(a: Swift.Int, b: Swift.Int) -> Swift.Int"),
        ] {
            assert_eq!(function_name(symbol.as_bytes()), name);
        }
    }
}
