//! What a lookup says about an address.

use std::sync::Arc;

use unspool_profile::{Definition, Frame, Kind};

/// One function that an address lies in. Where calls were inlined, it lies in several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    /// The function's demangled name. A line table alone gives none.
    pub function: Option<Arc<str>>,
    /// The source file.
    pub file: Option<Arc<str>>,
    /// The line being run, which for a caller is that of the call.
    pub line: Option<u32>,
    /// The file that defines the function. Without DWARF, only a static function has one, and that
    /// has no folder.
    pub defined_in: Option<Arc<str>>,
    /// The function's first line.
    pub first_line: Option<u32>,
    /// Whether this function was inlined into the next frame's.
    pub inlined: bool,
    /// What sort of code it is.
    pub kind: Kind,
}

impl SourceFrame {
    /// The same as a profile's frame, which still lacks its module and address.
    pub fn to_frame(&self) -> Frame<'_> {
        let Self { ref function, ref file, line, ref defined_in, first_line, inlined, kind } =
            *self;
        let definition = Definition { file: defined_in.as_deref(), line: first_line };
        let (function, file) = (function.as_deref(), file.as_deref());
        Frame { function, file, line, definition, inlined, kind, module: None, address: None }
    }

    pub(crate) fn named(function: Arc<str>) -> Self {
        Self { function: Some(function), ..Self::default() }
    }
}
