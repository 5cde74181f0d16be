//! The name that a function keeps from one build to the next.

use std::sync::LazyLock;

use regex_lite::Regex;

/// What differs between builds, and what to put in its place.
const RULES: [(&str, &str); 7] = [
    // A script's line, as in `run (job.rb:7)`.
    (r":\d+\)$", ")"),
    // An offset, which also gathers the unnamed frames of a file.
    (r"\+0x[0-9a-f]+(_\[k\])?$", "$1"),
    // Copies that the compiler made, and the depth of recursion that Callgrind adds.
    (r" ?[\[(](clone )?\.[a-z_]+[.\w]*[\])]", ""),
    (
        r"(\.(llvm|__uniq|constprop|isra|part|lto_priv|cold|specialized)\.\d+|\.cold|'\d+)+(_\[k\])?$",
        "$3",
    ),
    // Rust's hash of a symbol, mangled or not, and of a crate.
    (r"::h[0-9a-f]{16}$", ""),
    (r"17h[0-9a-f]{16}E$", "E"),
    (r"(\w)\[[0-9a-f]{12,16}\]::", "$1::"),
];

/// `name` without its line, offset or hash.
pub fn stable_name(name: &str) -> String {
    static COMPILED: LazyLock<[(Regex, &str); RULES.len()]> = LazyLock::new(|| {
        RULES.map(|(pattern, with)| (Regex::new(pattern).expect("the rules are valid"), with))
    });
    // Most names have none of the characters that a rule needs, and the rules are slow.
    if !name.contains(['.', '+', '\'', '[']) && !name.ends_with([')', 'E']) && !name.contains("::h")
    {
        return name.to_owned();
    }
    let apply =
        |name: String, (regex, with): &(Regex, &str)| regex.replace_all(&name, *with).into_owned();
    COMPILED.iter().fold(name.to_owned(), apply)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_what_changes_between_builds() {
        for (name, expected) in [
            ("app::run::h0123456789abcdef", "app::run"),
            ("app::run::h0123456789abcdef (.llvm.4711)", "app::run"),
            ("_ZN3app3run17h0123456789abcdefE.llvm.4711", "_ZN3app3runE"),
            (
                "<app[0123456789abcdef]::T as core[123456789abcdef]::Eq>::eq",
                "<app::T as core::Eq>::eq",
            ),
            ("scan(char*) [clone .isra.0] [clone .cold]", "scan(char*)"),
            ("scan.constprop.0.isra.2_[k]", "scan_[k]"),
            ("fib'2", "fib"),
            ("run (job.rb:7)", "run (job.rb)"),
            ("libc.so.6+0x2a0", "libc.so.6"),
        ] {
            assert_eq!(stable_name(name), expected);
        }
    }

    #[test]
    fn keeps_what_tells_functions_apart() {
        for name in
            ["main.part", "main.func1", "sort[...]", "f(...)", "hash::h264", "f<int[16]>", "sha256"]
        {
            assert_eq!(stable_name(name), name);
        }
    }
}
