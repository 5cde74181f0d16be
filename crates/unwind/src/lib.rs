//! Registers and memory to raw frames: the walker and its rule tables.
//!
//! Internal to unspool: this API changes without notice.
