//! Names, checked against binutils, LLVM, the kernel and real servers.

mod damage;
mod debug_files;
mod debuginfod;
mod dwarf;
mod elf;
mod go;
mod jit;
mod kernel;
mod support;
mod tables;
