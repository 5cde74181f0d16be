//! The pipeline from a sampler to a profile.
//!
//! Internal to unspool: this API changes without notice.
