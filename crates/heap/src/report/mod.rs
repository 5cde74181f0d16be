//! A snapshot as text, as JSON and as a profile.

mod json;
mod profile;
pub mod table;
mod text;
