//! Live processes and cores, made by the real kernel.

mod process;
