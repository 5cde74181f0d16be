//! Language runtimes, and the model of a process that holds them.
//!
//! Each runtime is a folder here, with its Rust and its C. `build.rs` lists the folders, and
//! `runtime.rs` has what each one implements.
//!
//! Internal to unspool: this API changes without notice.

mod files;
mod interpreters;
mod placement;
mod process;
mod runtime;

mod go;
mod hotspot;
mod luajit;
mod python;
mod tarantool;

pub use self::files::{TargetFiles, module};
use self::placement::Placement;
pub use self::process::Process;
use self::runtime::{Build, Interpreter, Runtime, Walk};
pub use self::runtime::{Parked, Scheduler, Set};

include!(concat!(env!("OUT_DIR"), "/list.rs"));
