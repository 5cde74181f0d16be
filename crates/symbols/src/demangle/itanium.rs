//! C++ names from libstdc++, whose demangler is c++filt's own. It is several times faster than
//! the Rust one, which also misplaces the `&` of some nested types.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;

#[link(name = "stdc++")]
unsafe extern "C" {
    fn __cxa_demangle(
        symbol: *const c_char,
        buffer: *mut c_char,
        length: *mut usize,
        status: *mut c_int,
    ) -> *mut c_char;
    fn free(pointer: *mut c_void);
}

/// Nothing bounds the result's size: see [`is_surely_short`].
pub(super) fn demangle(symbol: &str) -> Option<String> {
    let symbol = CString::new(symbol).ok()?;
    // SAFETY: the input is terminated. The result is null, or a C string that is ours to free.
    unsafe {
        let name = __cxa_demangle(symbol.as_ptr(), null_mut(), null_mut(), &mut 0);
        let text = (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned());
        free(name.cast());
        text
    }
}

/// Each reference to an earlier part can double a name, and each pack expansion can multiply it,
/// so a short symbol can stand for more text than memory holds.
pub(super) fn is_surely_short(symbol: &str) -> bool {
    const MAX_DOUBLINGS: usize = 12;
    let is_index = |byte: &&u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
    let doublings = |at| match &symbol.as_bytes()[at..] {
        [b'S' | b'T', rest @ ..] => usize::from(rest.iter().find(|c| !is_index(c)) == Some(&b'_')),
        [b'D' | b's', b'p', ..] => 4,
        _ => 0,
    };
    (0..symbol.len()).map(doublings).sum::<usize>() <= MAX_DOUBLINGS
}
