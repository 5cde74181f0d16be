//! The Valgrind tool behind `unspool count`. `cargo xtask count-tool` links it with `shim/`.
//!
//! Generated code counts instructions by itself, with two additions for each block, and calls into
//! [`hooks`] only when control passes from one function to another, or when an access to memory
//! changes a simulated cache. There is no C library here.

#![no_std]

extern crate alloc;

mod blocks;
mod code;
mod extras;
mod hooks;
mod launcher;
mod state;
mod tool;
mod valgrind;
