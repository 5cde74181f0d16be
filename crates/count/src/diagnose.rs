//! What to tell the user when Valgrind cannot do what a program asks.

use syscalls::Sysno;
use unspool_binary::Arch;

/// What kind of instruction starts with `bytes`, unless it is a trap that the program means to hit.
pub fn unknown_instruction(arch: Arch, bytes: &[u8]) -> Option<String> {
    let extension = match (arch, bytes) {
        // ud2, ud1 and ud0
        (Arch::X86_64, [0x0f, 0x0b | 0xb9 | 0xff, ..] | [0x67, 0x0f, 0xb9, ..]) => return None,
        // The EVEX prefix, or a VEX instruction on mask registers.
        (Arch::X86_64, [0x62, ..] | [0xc5, _, 0x41..=0x4b | 0x90..=0x93 | 0x98 | 0x99, ..]) => {
            Some("AVX-512")
        }
        (Arch::X86_64, [0x0f, 0x38, 0xc8..=0xcd, ..] | [0x0f, 0x3a, 0xcc, ..]) => Some("SHA"),
        // udf
        (Arch::Arm64, [_, _, 0, 0, ..]) => return None,
        (Arch::Arm64, [_, _, _, top, ..]) if top & 0x1e == 0x04 => Some("SVE"),
        _ => None,
    };
    let hex: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(match extension {
        Some(extension) => format!("an {extension} instruction"),
        None => format!("the instruction that starts with {}", hex.join(" ")),
    })
}

/// The shim's last line in a process that the core ends for a reason of its own.
const GIVES_UP: &str = "the core gives up";
/// The core's messages go to the log only once it has loaded a program.
const UNKNOWN_CAUSE: &str =
    "it could not load a program, or failed in a way that is new to unspool";

/// What the core says when it meets one of its limits, and what that means.
const LIMITS: [(&str, &str); 5] = [
    (
        "VG_N_SEGMENTS is too low",
        "the program has more than the 30,000 memory mappings that it can keep track of",
    ),
    ("Use --max-threads", "the program has more than 2,000 threads"),
    ("out of memory", "it ran out of memory"),
    ("general clone()", "the program calls clone with flags that it does not support"),
    ("EXEC FAILED", "an exec failed in a way that it cannot recover from"),
];
/// Parts of the lines that report a fault of its own.
const FAULTS: [&str; 6] =
    ["Assertion '", "'impossible' happened", "INTERNAL ERROR", "FATAL", "fatal", "exhausted"];

/// The reason for giving up that `line` gives, if it gives one.
fn cause_in(line: &str) -> Option<&str> {
    let limit = LIMITS.iter().find(|(sign, _)| line.contains(sign)).map(|&(_, cause)| cause);
    let without_pid = line.trim_start_matches(|c: char| c.is_ascii_digit() || "=- ".contains(c));
    limit.or(FAULTS.iter().any(|sign| line.contains(sign)).then_some(without_pid))
}

/// The process and the text, if `line` is one that a program has printed with `VALGRIND_PRINTF`.
pub fn printed(line: &str) -> Option<(u32, &str)> {
    let (pid, text) = line.strip_prefix("**")?.split_once("** ")?;
    Some((pid.parse().ok()?, text))
}

/// What matters in the messages of Valgrind's core.
#[derive(Debug, Default, PartialEq)]
pub struct CoreLog<'a> {
    /// The system calls that it refused.
    pub unhandled_system_calls: Vec<&'a str>,
    /// Whether a child of `fork` could not connect to the launcher.
    pub has_strays: bool,
    /// Why it first gave up, if it did.
    pub failure: Option<&'a str>,
}

impl<'a> CoreLog<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (mut log, mut cause) = (Self::default(), None);
        for line in text.lines().filter(|line| !line.trim().is_empty() && printed(line).is_none()) {
            tracing::debug!("{line}");
            if let Some((_, number)) = line.split_once("-linux syscall: ") {
                let name = number.parse().ok().and_then(Sysno::new).map_or(number, |it| it.name());
                if !log.unhandled_system_calls.contains(&name) {
                    log.unhandled_system_calls.push(name);
                }
            }
            log.has_strays |= line.ends_with("cannot reach unspool");
            cause = cause.or_else(|| cause_in(line));
            if line == GIVES_UP {
                log.failure = log.failure.or(cause).or(Some(UNKNOWN_CAUSE));
            }
        }
        log
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_extensions_and_passes_over_traps() {
        let sve_ptrue = 0x2518_e3e0_u32.to_le_bytes();
        assert_eq!(unknown_instruction(Arch::Arm64, &sve_ptrue).unwrap(), "an SVE instruction");
        assert_eq!(unknown_instruction(Arch::Arm64, &[1, 0, 0, 0]), None);
        assert_eq!(unknown_instruction(Arch::X86_64, &[0x0f, 0x0b, 0x90]), None);
        assert!(unknown_instruction(Arch::X86_64, &[0x0f, 0x04]).unwrap().ends_with("0f 04"));
    }

    #[test]
    fn a_damaged_log_names_each_system_call_once() {
        let sound = "--7-- unhandled amd64-linux syscall: 434\n==7== out of memory\n".repeat(6);
        unspool_testkit::damaged_text(&sound, 300, |text| {
            let mut names = CoreLog::parse(text).unhandled_system_calls;
            names.sort_unstable();
            assert!(names.is_sorted_by(|a, b| a < b));
        });
    }

    #[test]
    fn finds_refusals_and_failures() {
        let log = CoreLog::parse(
            "--7-- WARNING: unhandled amd64-linux syscall: 434\n\
             --8-- WARNING: unhandled amd64-linux syscall: 434\n\
             ==7== Assertion 'n > 0' failed.\n\
             valgrind: the 'impossible' happened:\n\
             the core gives up\n",
        );
        assert_eq!(log.unhandled_system_calls, ["pidfd_open"]);
        assert_eq!(log.failure, Some("Assertion 'n > 0' failed."));
        assert_eq!(CoreLog::parse("==7== out of memory\n").failure, None);
    }
}
