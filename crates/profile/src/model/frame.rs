//! One entry of a stack, and the file that its code came from.

use super::{FrameId, Kind, ModuleId, Profile, StackId, StringId};

/// One entry of a stack. Set what is known, and take the rest from `Frame::default()`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The demangled name, without decoration such as `_[k]` or a script's file.
    pub function: Option<&'a str>,
    /// The source file.
    pub file: Option<&'a str>,
    /// The line that is running, or calling the next frame.
    pub line: Option<u32>,
    /// Where the function is defined.
    pub definition: Definition<'a>,
    /// Whether this function was inlined into the frame before it.
    pub inlined: bool,
    /// What sort of code it is.
    pub kind: Kind,
    /// The file that holds the code.
    pub module: Option<ModuleId>,
    /// The ELF address to look up in `module`, so a return address less one.
    /// Without a module, an address in the process.
    pub address: Option<u64>,
}

/// Where a function is defined, which tells it from others of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Definition<'a> {
    /// The source file. A frame's own can be another, which the function's body includes. A script
    /// has no such thing, and leaves this out.
    pub file: Option<&'a str>,
    /// The function's first line.
    pub line: Option<u32>,
}

impl<'a> Frame<'a> {
    /// A native frame of which only the name is known.
    pub fn named(function: &'a str) -> Self {
        Self { function: Some(function), ..Self::default() }
    }

    /// The reason, if this is the frame `[incomplete: REASON]`.
    pub fn incomplete_reason(&self) -> Option<&'a str> {
        self.function?.strip_prefix("[incomplete: ")?.strip_suffix(']')
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct StoredFrame {
    pub function: Option<StringId>,
    pub file: Option<StringId>,
    pub line: Option<u32>,
    pub definition: (Option<StringId>, Option<u32>),
    pub inlined: bool,
    pub kind: Kind,
    pub module: Option<ModuleId>,
    pub address: Option<u64>,
    pub stands_for: Option<StackId>,
}

impl Profile {
    /// Turns addresses that count from each module's first segment into ELF addresses. `base_of`
    /// gives the address of that segment.
    pub fn rebase(&mut self, mut base_of: impl FnMut(&Module) -> u64) {
        let based = |module: &Module| Module { base: base_of(module), ..module.clone() };
        self.modules = self.modules.iter().map(based).collect();
        let moved = |&frame: &StoredFrame| {
            let base = frame.module.map_or(0, |id| self.module(id).base);
            StoredFrame { address: frame.address.map(|it| it.wrapping_add(base)), ..frame }
        };
        self.frames = self.frames.iter().map(moved).collect();
        self.awaits_names = false;
    }

    /// Adds a frame like `id` that is not inlined, and stands for nothing but itself.
    pub(crate) fn add_plain_copy(&mut self, id: FrameId) -> FrameId {
        let plain = StoredFrame { inlined: false, stands_for: None, ..self.frames[id.index()] };
        FrameId(self.frames.insert_full(plain).0 as u32)
    }
}

/// An executable or a library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    /// Its path, as the profiled process saw it.
    pub path: String,
    /// Its GNU build ID, in hexadecimal.
    pub build_id: Option<String>,
    /// Whether its frames give file offsets, not ELF addresses, as in other tools' pprof files.
    pub by_file_offset: bool,
    /// The ELF address of its first segment. That is zero unless it is linked at a fixed address.
    pub base: u64,
}

impl Module {
    /// The last part of its path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// What to call the function that starts at `address` in the file at `path`, for want of a name.
    pub fn stand_in(path: &str, address: u64) -> String {
        format!("{}+{address:#x}", path.rsplit('/').next().unwrap_or_default())
    }

    /// Whether `name` is what [`Self::stand_in`] gives for some address in this file.
    pub(crate) fn has_stand_in(&self, name: &str) -> bool {
        let digits = name.strip_prefix(self.file_name()).and_then(|rest| rest.strip_prefix("+0x"));
        digits.is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok())
    }
}

/// What stands for the name of a frame that has none.
pub(crate) fn placeholder(module: Option<&Module>, address: Option<u64>) -> String {
    match (module, address) {
        (Some(module), Some(address)) => Module::stand_in(&module.path, address),
        (Some(module), None) => format!("[{}]", module.file_name()),
        (None, Some(address)) => format!("[unknown]+{address:#x}"),
        (None, None) => "[unknown]".to_owned(),
    }
}
