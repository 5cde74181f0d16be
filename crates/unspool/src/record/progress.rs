//! The line that a terminal shows while a recording runs.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use unspool_profile::text::{grouped, percent};
use unspool_record::Progress;

/// Draws nothing unless standard error is a terminal, and clears itself when dropped.
pub struct ProgressLine(ProgressBar);

impl ProgressLine {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("unspool: {wide_msg}").expect("the template is valid");
        Self(
            ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr_with_hz(4))
                .with_style(style),
        )
    }

    pub fn show(&self, progress: impl FnOnce() -> Progress) {
        if self.0.is_hidden() {
            return;
        }
        let progress = progress();
        let Some(elapsed) = progress.elapsed else {
            return self.say("waiting for the delay to end");
        };
        let mut line = format!(
            "{:.1} s, {} samples",
            elapsed.as_secs_f64(),
            grouped(&progress.samples.to_string())
        );
        if progress.samples > 0 {
            line += &format!(
                ", {} complete",
                percent(progress.complete as i64, progress.samples as i64)
            );
        }
        if progress.lost > 0 {
            line += &format!(", {} lost", grouped(&progress.lost.to_string()));
        }
        self.say(&format!("recording {line} (Ctrl-C ends it)"));
    }

    pub fn say(&self, text: &str) {
        self.0.set_message(text.to_owned());
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
