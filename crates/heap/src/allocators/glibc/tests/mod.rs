//! The walk on made-up heaps, whose every byte is known: each version's layout, and each kind of
//! damage at its edges. Real libraries are walked in `crates/unspool/tests` and in the lab.

mod core_file;
mod damage;
mod sound;
mod world;
