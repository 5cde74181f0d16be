//! Telling the frames of an allocator from those of the program.

use unspool_profile::{FrameId, Profile};

use crate::shim;

/// How the names start of the functions that only lead to `malloc`.
const ALLOCATING: [&str; 18] = [
    "operator new",
    "__gnu_cxx::new_allocator<",
    "std::__new_allocator<",
    "std::allocator_traits<",
    "__rust_",
    "__rdl_",
    "__rustc::__r",
    "alloc::alloc::",
    "<alloc::alloc::",
    "std::sys::alloc::",
    "<std::alloc::System",
    "PyMem_",
    "_PyMem_",
    "PyObject_Malloc",
    "PyObject_Calloc",
    "PyObject_Realloc",
    "_PyObject_Malloc",
    "_PyObject_Arena",
];

/// Takes the shim's and the allocator's own frames off the end of a stack.
pub fn trim_allocator(frames: &mut Vec<FrameId>, profile: &Profile) {
    let is_allocating = |id: &mut FrameId| {
        let frame = profile.frame(*id);
        let name = frame.function.filter(|_| !frame.kind.is_script()).unwrap_or_default();
        frame.module.is_some_and(|module| profile.module(module).file_name() == shim::NAME)
            || ALLOCATING.iter().any(|start| name.starts_with(start))
    };
    while frames.pop_if(is_allocating).is_some() {}
}
