//! Messages, and warnings from the libraries, on standard error.
//!
//! `UNSPOOL_LOG=debug` shows more.

use std::fmt;
use std::io::{self, Write};
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;
use unspool_profile::text::printable;

type Diversion = Box<dyn Fn(&str) + Send + Sync>;

static DIVERSION: OnceLock<Diversion> = OnceLock::new();

pub fn init() {
    let level = std::env::var("UNSPOOL_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(LevelFilter::WARN))
        .with_writer(io::stderr)
        // Its complaint about a log that takes nothing would go to that log, and panic.
        .log_internal_errors(false)
        .event_format(OneLine)
        .init();
}

/// From now on, messages and warnings go to `log`, and leave standard error to the command.
pub fn divert(log: impl Fn(&str) + Send + Sync + 'static) {
    DIVERSION.get_or_init(|| Box::new(log));
}

/// Prints one line. `eprintln!` would panic if nobody reads it, and change the exit status.
pub fn say(line: &str) {
    match DIVERSION.get() {
        Some(log) => log(&printable(line)),
        None => drop(writeln!(io::stderr(), "{}", printable(line))),
    }
}

/// Messages quote paths and names from other programs, so control characters are escaped.
struct OneLine;

impl<S, N> FormatEvent<S, N> for OneLine
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        // The HTTP/2 library tells of every frame.
        if event.metadata().target().starts_with("h2::") {
            return Ok(());
        }
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let label = if *event.metadata().level() <= Level::WARN { "warning" } else { "debug" };
        let line = format!("unspool: {label}: {}", printable(&message));
        match DIVERSION.get() {
            Some(log) => log(&line),
            None => writeln!(writer, "{line}")?,
        }
        Ok(())
    }
}
