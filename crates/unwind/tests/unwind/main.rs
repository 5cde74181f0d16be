//! The walker and its tables, against real compilers and libraries.

mod ages;
mod damage;
mod gimli_oracle;
mod made_up;
mod modules;
mod shedding;
mod single_step;
mod written;

use unspool_binary::Binary;
use unspool_unwind::Module;

fn module(path: impl AsRef<std::path::Path>) -> Module {
    let path = path.as_ref();
    let binary = Binary::open(path, None).unwrap_or_else(|e| panic!("{}: {e}", path.display()));
    Module::new(binary, None)
}
