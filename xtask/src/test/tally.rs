//! Counting test results as they are printed.

use std::io::{self, Write};
use std::process::{Command, ExitCode, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::shell::describe;

/// How much of each failed test's output is repeated at the end: lines, and characters in each.
const REPEATED: (usize, usize) = (12, 240);

/// How many tests passed and failed. What is written to it goes on to standard output.
#[derive(Default)]
pub struct Tally {
    passed: u32,
    failed: u32,
    names: Vec<String>,
    line: Vec<u8>,
    /// The start of each failed test's output.
    complaints: String,
    lines_to_repeat: usize,
}

impl Tally {
    /// Runs `step`. If it fails though none of its tests did, that counts as one failure.
    pub fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) {
        let failed_before = self.failed;
        if let Err(error) = step(self) {
            eprintln!("xtask: {error:#}");
            self.failed = self.failed.max(failed_before + 1);
        }
        // A guest that was cut off can leave half a line, which is not the start of the next step's.
        self.line.clear();
    }

    /// Runs a step for each of `jobs`, all at once. `run` gets a place for output and one for errors.
    ///
    /// What the first prints appears at once. What the others print follows it, each in one piece.
    pub fn side_by_side<T: Sync>(
        &mut self,
        jobs: &[T],
        run: impl Fn(&T, &mut dyn Write, &mut dyn Write) -> Result<()> + Sync,
    ) {
        let Some((first, others)) = jobs.split_first() else { return };
        let hold_back = |job: &T| {
            let (mut output, mut errors) = (Vec::new(), Vec::new());
            (run(job, &mut output, &mut errors), output, errors)
        };
        thread::scope(|scope| {
            let others: Vec<_> = others.iter().map(|job| scope.spawn(|| hold_back(job))).collect();
            self.step(|tally| run(first, tally, &mut io::stderr()));
            for other in others {
                self.step(|tally| {
                    let (result, output, errors) = other.join().ok().context("a step panicked")?;
                    io::stderr().write_all(&errors)?;
                    tally.write_all(&output)?;
                    result
                });
            }
        });
    }

    /// Runs `tests` and counts their results.
    pub fn follow(&mut self, tests: &mut Command) -> Result<()> {
        let child = tests.stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start {}", describe(tests)))?;
        io::copy(&mut child.stdout.take().context("no pipe")?, self)?;
        ensure!(child.wait()?.success(), "{} failed", describe(tests));
        Ok(())
    }

    /// The tests that have run.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Prints why tests failed, and the totals. To run no test at all is to fail.
    pub fn finish(self, filter: Option<&str>) -> ExitCode {
        if let (0, 0, Some(filter)) = (self.passed, self.failed, filter) {
            eprintln!("xtask: no test's name contains `{filter}`");
        }
        println!("{}{} passed, {} failed", self.complaints, self.passed, self.failed);
        if self.passed > 0 && self.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    /// Takes from the line a test's name, its complaint, or the numbers that end an executable's output.
    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&self.line);
        let words: Vec<_> = line.split(' ').collect();
        match words[..] {
            ["test", "result:", _, passed, "passed;", failed, "failed;", ..] => {
                self.passed += passed.parse().unwrap_or(0);
                self.failed += failed.parse().unwrap_or(1);
            }
            ["test", name, "...", ..] => self.names.push(name.to_owned()),
            ["----", _, "stdout", "----"] => self.lines_to_repeat = REPEATED.0,
            ["stack", "backtrace:"] | ["failures:"] => self.lines_to_repeat = 0,
            _ => {}
        }
        if self.lines_to_repeat > 0 {
            self.lines_to_repeat -= 1;
            self.complaints.extend(line.chars().take(REPEATED.1).chain(['\n']));
        }
        self.line.clear();
    }
}

impl Write for Tally {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        print!("{}", String::from_utf8_lossy(bytes));
        for &byte in bytes {
            if byte == b'\n' { self.end_line() } else { self.line.push(byte) }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_summaries_that_arrive_in_pieces() {
        let mut tally = Tally::default();
        tally.write_all(b"test result: ok. 3 passed; 0 failed; 0 ignored\ntest res").unwrap();
        tally.write_all(b"ult: FAILED. 4 passed; 2 failed; 0 ignored\n").unwrap();
        assert_eq!((tally.passed, tally.failed), (7, 2));
    }

    #[test]
    fn keeps_the_start_of_each_complaint() {
        let mut tally = Tally::default();
        let printed = "failures:\n---- a stdout ----\nwrong\nstack backtrace:\n  0: main\n";
        tally.write_all(printed.as_bytes()).unwrap();
        assert_eq!(tally.complaints, "---- a stdout ----\nwrong\n");
    }

    #[test]
    fn steps_side_by_side_keep_their_lines_and_their_failures() {
        let (mut tally, halfway) = (Tally::default(), std::sync::Barrier::new(3));
        let ends = ["ult: ok. 3 passed; 0 failed;\n", "", "ult: ok. 4 passed; 0 failed;\n"];
        tally.side_by_side(&ends, |end, output, _| {
            output.write_all(b"test res")?;
            halfway.wait();
            ensure!(!end.is_empty(), "cut off");
            Ok(output.write_all(end.as_bytes())?)
        });
        assert_eq!((tally.passed, tally.failed), (7, 1));
    }

    #[test]
    fn a_crash_without_a_summary_is_a_failure() {
        let mut tally = Tally::default();
        tally.step(|tally| tally.follow(Command::new("sh").args(["-c", "kill -KILL $$"])));
        assert_eq!((tally.passed, tally.failed), (0, 1));
    }
}
