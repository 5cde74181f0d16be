//! Language runtimes, and the model of a process that holds them.
//!
//! Each runtime is a folder here, with its Rust and its C. `build.rs` lists the folders, and
//! `runtime.rs` has what each one implements.
//!
//! Internal to unspool: this API changes without notice.

mod eval_loop;
mod files;
mod inspection;
mod interpreters;
mod placement;
mod process;
mod runtime;
mod scheduler;
mod side_files;

mod dotnet;
mod go;
mod hotspot;
mod luajit;
mod perl;
mod php;
mod python;
mod ruby;
mod tarantool;
mod unsupported;
mod v8;

pub use self::files::{TargetFiles, label_place, module, search_of};
pub use self::inspection::{Exception, GlobalLock, Inspection, Locals};
use self::placement::Placement;
pub use self::process::Process;
use self::runtime::{Build, Interpreter, Runtime, Walk, warn_unsupported};
pub use self::runtime::{LabelPlace, Sampled, Set};
use self::scheduler::Found;
pub use self::scheduler::{Glimpse, Parked, Scheduler, glimpse};

include!(concat!(env!("OUT_DIR"), "/list.rs"));
