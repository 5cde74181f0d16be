//! A snapshot as text, as JSON and as a profile.

mod holders;
mod json;
mod profile;
mod summary;
pub mod table;
mod text;
