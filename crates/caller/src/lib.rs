//! The user for whom unspool works: their rights under `sudo`, and their folders.
//!
//! Internal to unspool: this API changes without notice.
//!
//! Under `sudo`, root is only for looking at other processes. Whatever makes, changes or removes a
//! file does so inside [`as_caller`], since the caller may have put a link in the file's place.
//! Without `sudo`, nothing here changes any rights.

mod account;
mod folders;
mod inheritance;
mod rights;

pub use account::honour_sudo;
pub use folders::{cache_folder, home, is_in_roots_home};
pub use inheritance::keep_signals_ignored;
pub use rights::{as_caller, become_caller, run_as_caller};
