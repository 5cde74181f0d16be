//! Each command, run as a user runs it.

mod dump;
mod go;
mod python;
mod record;
mod report;
