//! Telling the user how a server is doing, without saying it again for each request.

use std::time::{Duration, Instant};

use crate::protocol::Verdict;

/// The same warning is given no more often than this.
const REMINDER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Log {
    /// The kind and time of each recent warning.
    warned: Vec<(Verdict, Instant)>,
}

impl Log {
    pub fn report(&mut self, server: &str, verdict: Verdict, message: &str) {
        if message.is_empty() {
            let was_down = |last: &mut (Verdict, _)| {
                matches!(last.0, Verdict::Unavailable | Verdict::Misdirected)
            };
            if self.warned.extract_if(.., was_down).count() > 0 {
                tracing::warn!("{server} is taking profiles again");
            }
            return;
        }
        let line = match verdict {
            Verdict::Accepted => format!("{server} took a profile, and says: {message}"),
            Verdict::PartlyAccepted => format!("{server} took only part of a profile: {message}"),
            Verdict::Unavailable | Verdict::Failed => {
                format!("cannot send to {server}: {message}; profiles wait in the spool")
            }
            Verdict::TooLarge | Verdict::Refused => {
                format!("{server} refused a profile: {message}")
            }
            Verdict::Misdirected => format!(
                "cannot send to {server}: {message}; check the URL and the credentials; \
                 profiles wait in the spool"
            ),
        };
        self.warned.retain(|(_, at)| at.elapsed() < REMINDER);
        if self.warned.iter().any(|last| last.0 == verdict) {
            tracing::debug!("{line}");
        } else {
            tracing::warn!("{line}");
            self.warned.push((verdict, Instant::now()));
        }
    }
}
