//! Sampling back ends: kernel events to raw stacks.
//!
//! Internal to unspool: this API changes without notice.
