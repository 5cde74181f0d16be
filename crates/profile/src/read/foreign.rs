//! The formats that unspool does not read, so that it can refuse each by its name.
//!
//! Each description completes "it is", and names a way to convert the file where there is one.

use regex_lite::Regex;

const BPFTRACE: &str = "bpftrace's output, which stackcollapse-bpftrace.pl can fold";
const LEGACY_PPROF: &str = "in a legacy format of pprof, which `go tool pprof -proto` converts";

/// What a file is, by the bytes that it starts with.
pub fn by_magic(start: &[u8]) -> Option<&'static str> {
    const MAGIC: &[(&[u8], &str)] = &[
        (b"\x7fELF", "an executable or a core file"),
        (b"<!doctype", "a web page"),
        (b"<html", "a web page"),
        (b"<?xml", "a picture or other XML"),
        (b"<svg ", "a picture or other XML"),
        (b"\x89PNG", "a picture"),
        (b"\x28\xb5\x2f\xfd", "compressed with zstd, so pipe it through `zstdcat`"),
        (b"\xfd7zXZ", "compressed with xz, so pipe it through `xzcat`"),
        (b"\x04\x22\x4d\x18", "compressed with LZ4, so pipe it through `lz4cat`"),
        (b"PK\x03\x04", "a zip archive"),
        // gperftools' CPU profiles start with the words 0 and 3, in 64 or 32 bits.
        (b"\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0", LEGACY_PPROF),
        (b"\0\0\0\0\x03\0\0\0\0\0\0\0", LEGACY_PPROF),
        (b"gmon\x01\0", "gprof's data"),
        (b"FLR\0", "a Java Flight Recorder file, which async-profiler's `jfrconv` can fold"),
        (b"JAVA PROFILE 1.", "a Java heap dump"),
        (b"Nettrace", "a .NET trace"),
        (b"memray\0", "Memray's data"),
        (b"SQLite format 3\0", "an SQLite database"),
    ];
    let has = |at: usize, magic: &[u8]| {
        start.get(at..at + magic.len()).is_some_and(|found| found.eq_ignore_ascii_case(magic))
    };
    match start {
        // A dictionary in Python's marshal format, whose first key is a tuple of three.
        [b'{' | 0xfb, b')' | 0xa9, 3, ..] => {
            Some("the data of Python's cProfile, which pyprof2calltree converts")
        }
        _ if has(0, b"BZh") && has(4, b"1AY&SY") => {
            Some("compressed with bzip2, so pipe it through `bzcat`")
        }
        _ if has(0, b"go 1.") && has(7, b" trace\0") => {
            Some("a Go execution trace, from which `go tool trace -pprof` makes profiles")
        }
        _ if has(257, b"ustar\0") || has(257, b"ustar  \0") => Some("a tar archive"),
        _ => MAGIC.iter().find(|(magic, _)| has(0, magic)).map(|&(_, what)| what),
    }
}

/// What a text is that would pass for folded stacks, as `@[bash]: 12` would.
pub fn by_first_line(start: &str) -> Option<&'static str> {
    let (map, _) = start.lines().next()?.strip_prefix('@')?.rsplit_once(": ")?;
    let is_name = map.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_name || map.ends_with(']')).then_some(BPFTRACE)
}

/// What a text is that could not be read, by the look of its start.
pub fn by_look(start: &str) -> Option<&'static str> {
    const LOOKS: &[(&str, &str)] = &[
        (
            r"\A(\S+ profile: +(total )?\d|heap_v2/|--- (contention|mutex|thread|symbol|heapz|growth))",
            LEGACY_PPROF,
        ),
        (r"\AAttach(ing|ed) \d+ probe|(?m)^@\w*\[", BPFTRACE),
        (
            r"(?m)^goroutine \d+ .*\[.*\]:$",
            "a dump of goroutines; ask Go for the profile without `debug=2`",
        ),
        (
            r"(?m)^# (Samples: .* of event|Overhead |Children )",
            "the output of `perf report`; name the perf.data itself",
        ),
        (
            r"\A[^;\n]+\n\s+[0-9a-f]+ .*\(.+\)\n",
            "the output of `perf script` without times; add `time` to its -F",
        ),
        (
            r"(?m)^ +- +\S.* \(\d+\)\n+ +\d+$",
            "the output of a BCC tool, whose flag -f gives folded stacks",
        ),
        (r"(?m)^ +\S+`\S+$", "DTrace's output, which a stack collapser can fold"),
        (r"(?m)^time_unit: ", "Massif's data"),
        (r"(?m)^Full thread dump ", "a dump of Java's threads"),
        (r"(?m)^#0 +(0x|\S+ \()", "a debugger's backtrace"),
        (r"(?m)^ +flat +flat% ", "a table that pprof printed; name the profile itself"),
        (r"(?m)^ +ncalls +tottime ", "a table that Python's cProfile printed"),
        (r"\AFlat profile:", "a table that gprof printed"),
        (r"\Av8-version,", "a log of V8's profiler"),
        (r"\Av [0-9a-f]+ \d+\n", "heaptrack's data, which `heaptrack_print -F` can fold"),
        (r#"\A\{[^}]*"dhatFileVersion""#, "DHAT's data"),
        (r#"\A\{\s*"nodes"\s*:"#, "a CPU profile of Chrome or Node.js"),
        (r#"\A\{\s*"snapshot"\s*:"#, "a heap snapshot of Chrome or Node.js"),
        (r#"(?s)\A[\[{].*"(traceEvents|ph)"\s*:"#, "a trace in Chrome's format"),
        (r"\A\[\s*[{\[]", "JSON, but no profile"),
    ];
    let start = &start[..start.floor_char_boundary(8 << 10)];
    let fits = |look: &str| Regex::new(look).expect("the looks are valid").is_match(start);
    LOOKS.iter().find(|(look, _)| fits(look)).map(|&(_, what)| what)
}
