//! Making one request after another, within what Pyroscope allows by default.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::log::Log;
use crate::metrics::Tally;
use crate::protocol::{Interval, Verdict};
use crate::server::{Reply, Server};

/// Under Pyroscope's burst of 2 MiB. It answers a larger request with 429, every time.
/// That is also well under the 4 MiB that a Collector takes over gRPC.
const MAX_REQUEST_BYTES: usize = 3 << 19;
/// Pyroscope's rate.
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
/// For how long series go one by one, after an answer that did not say which were kept.
const CAUTION: Duration = Duration::from_secs(600);

/// What one request has achieved.
pub struct Outcome {
    /// What to do about the samples that are left of it.
    pub verdict: Verdict,
    /// Whether some of its samples need not be sent again.
    pub has_progress: bool,
    pub retry_after: Option<Duration>,
}

pub struct Sender {
    pub server: Server,
    tally: Arc<Tally>,
    log: Log,
    /// When the server's allowance has made up for the last request.
    rested_at: Instant,
    cautious_until: Instant,
}

impl Sender {
    pub fn new(server: Server, tally: Arc<Tally>) -> Self {
        let now = Instant::now();
        Self { server, tally, log: Log::default(), rested_at: now, cautious_until: now }
    }

    /// Sends the next part of `interval`, and takes out of it what is settled.
    pub fn send_part(&mut self, interval: &mut Interval) -> Outcome {
        let (count, reply) = self.request(interval);
        let Reply { mut verdict, failures, message, retry_after, .. } = reply;
        let mut is_itemized = failures.fit(count);
        // Before 2.2, Pyroscope stops at an OTLP request's first failure, and always calls that
        // series number 0. It never answers 429.
        let is_unclear = self.server.protocol.is_otlp()
            && count > 1
            && failures.is_only_the_first()
            && verdict != Verdict::Unavailable;
        if is_unclear {
            let server = self.server.origin();
            tracing::warn!(
                "{server} does not say which processes of a request it kept, so some may count \
                 twice; for a while, each gets its own request"
            );
            self.cautious_until = Instant::now() + CAUTION;
            (verdict, is_itemized) = (Verdict::Failed, false);
        }
        let has_progress = match verdict {
            Verdict::Accepted | Verdict::PartlyAccepted => interval.settle(|_| true),
            Verdict::TooLarge | Verdict::Refused => {
                interval.settle(|position| !is_itemized || !failures.is_passing(position))
            }
            Verdict::Unavailable | Verdict::Failed | Verdict::Misdirected => {
                interval.settle(|position| is_itemized && !failures.has(position))
            }
        };
        self.log.report(self.server.origin(), verdict, &message);
        Outcome { verdict, has_progress, retry_after }
    }

    /// Halves the next part until its size is no obstacle. Returns its number of series too.
    fn request(&mut self, interval: &mut Interval) -> (usize, Reply) {
        let max_series = if Instant::now() < self.cautious_until { 1 } else { usize::MAX };
        loop {
            let part = interval.part(max_series).expect("an interval is sent only until finished");
            let (count, body) = (part.pieces.len(), self.server.protocol.encode(&part));
            let size = body.unpacked;
            if size > MAX_REQUEST_BYTES && interval.split_part() {
                continue;
            }
            std::thread::sleep(self.rested_at.saturating_duration_since(Instant::now()));
            let reply = self.server.post(body);
            let rest = Duration::from_secs_f64(size as f64 / BYTES_PER_SECOND);
            self.rested_at = Instant::now() + rest;
            self.tally.request(reply.verdict == Verdict::Accepted, reply.bytes_sent);
            if reply.verdict != Verdict::TooLarge || !interval.split_part() {
                return (count, reply);
            }
        }
    }
}
