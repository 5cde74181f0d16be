//! The profile model, its file formats and the viewer.
//!
//! Internal to unspool: this API changes without notice.
//!
//! ```
//! use std::time::Duration;
//! use unspool_profile::{Format, Frame, Profile, Thread};
//!
//! let mut profile = Profile::sampled(Duration::from_millis(2));
//! let libc = profile.add_module("/usr/lib/libc.so.6", None);
//! let frames = [
//!     profile.add_frame(Frame::named("main")),
//!     profile.add_frame(Frame { module: Some(libc), address: Some(0x2a0), ..Frame::default() }),
//! ];
//! let stack = profile.add_stack(frames, Some("too deep"));
//! let labels = profile.add_thread(Thread { pid: 7, tid: 7, process: "app", name: "app" }, []);
//! profile.add_sample(stack, labels, &[3]);
//!
//! let mut text = Vec::new();
//! Format::Folded.write(&profile, profile.default_metric, &mut text).unwrap();
//! assert_eq!(text, b"[incomplete: too deep];main;libc.so.6+0x2a0 3\n");
//! ```

mod analysis;
mod diff;
mod format;
mod input;
mod model;
mod output;
mod read;
pub mod text;
mod transform;

pub use analysis::{
    Breakdown, Completeness, Cost, Estimates, FunctionCost, Interpreters, LineCost, Top, Tree,
    TreeRow, WOKEN_BY,
};
pub use diff::{Basis, Change, Diff, DiffError, FunctionChange};
pub use format::Format;
pub use format::perf::{EventProfile, EventSample};
pub use input::ReadError;
pub use model::{
    Definition, Ending, Excerpt, Frame, FrameId, Instruction, Kind, LabelsId, Levels, Listing,
    Metric, Module, ModuleId, Profile, Sample, Sampling, StackId, Thread, Timeline, Unit, label,
};
pub use output::{Destination, FileName, Output, OutputError};
pub use read::{DEFAULT_INPUT_LIMIT, read, read_with};
pub use transform::{Matches, MergeError, Pattern, Reading, SourceFrame};
