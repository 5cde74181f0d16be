//! The profile model, its file formats and the viewer.
//!
//! Internal to unspool: this API changes without notice.
