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

/// What matters in the messages of Valgrind's core.
#[derive(Debug, Default, PartialEq)]
pub struct Log<'a> {
    /// The system calls that it refused.
    pub unhandled_system_calls: Vec<&'a str>,
    /// Whether a child of `fork` could not connect to the launcher.
    pub has_strays: bool,
    /// The first sign that it gave up.
    pub failure: Option<&'a str>,
}

impl<'a> Log<'a> {
    pub fn parse(text: &'a str) -> Self {
        const FAILURES: [&str; 7] = [
            "Assertion '",
            "'impossible' happened",
            "INTERNAL ERROR",
            "out of memory",
            "Valgrind does not support",
            "Use --max-threads",
            "EXEC FAILED",
        ];
        let mut log = Self::default();
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            tracing::debug!("{line}");
            if let Some((_, number)) = line.split_once("-linux syscall: ") {
                let name = number.parse().ok().and_then(Sysno::new).map_or(number, |it| it.name());
                if !log.unhandled_system_calls.contains(&name) {
                    log.unhandled_system_calls.push(name);
                }
            }
            log.has_strays |= line.ends_with("cannot reach unspool");
            if log.failure.is_none() && FAILURES.iter().any(|sign| line.contains(sign)) {
                let without_pid = |c: char| c.is_ascii_digit() || "=- ".contains(c);
                log.failure = Some(line.trim_start_matches(without_pid));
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
            let mut names = Log::parse(text).unhandled_system_calls;
            names.sort_unstable();
            assert!(names.is_sorted_by(|a, b| a < b));
        });
    }

    #[test]
    fn finds_refusals_and_failures() {
        let log = Log::parse(
            "--7-- WARNING: unhandled amd64-linux syscall: 434\n\
             --8-- WARNING: unhandled amd64-linux syscall: 434\n\
             ==7== Valgrind does not support general clone().\n\
             valgrind: the 'impossible' happened:\n",
        );
        assert_eq!(log.unhandled_system_calls, ["pidfd_open"]);
        assert_eq!(log.failure, Some("Valgrind does not support general clone()."));
    }
}
