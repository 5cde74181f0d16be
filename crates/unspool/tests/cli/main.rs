//! Each command, run as a user runs it.

mod dump;
mod python;
mod record;
mod report;
