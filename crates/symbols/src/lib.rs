//! Raw frames to names: ELF, DWARF, the kernel and JIT maps.
//!
//! Internal to unspool: this API changes without notice.
