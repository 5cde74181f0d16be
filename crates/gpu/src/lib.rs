//! GPU time under the CPU stacks that launched it.
//!
//! Internal to unspool: this API changes without notice.
//!
//! The shim in `shim/` runs inside the program. Its probes give launches and executions, which
//! come here through the sampler. Its socket carries orders, problems and cubins. [`Gpu`] is the
//! collector that joins them.

mod account;
mod busy;
mod cubin;
mod join;
mod ledger;
mod link;
mod notes;
mod pcs;
mod profile;
mod protocol;
mod reach;
mod recorder;
pub mod shim;

pub use cubin::{Cubin, Place};
pub use ledger::Unjoined;
pub use notes::has_driver;
pub use recorder::{Gpu, Options};

type IndexMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
type IndexSet<K> = indexmap::IndexSet<K, rustc_hash::FxBuildHasher>;
