//! How a walk ends: at a root, or with a reason.

use std::fmt;

use crate::types;

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    /// It reached the frame in which its thread or fiber began.
    Complete,
    /// It stopped before that.
    Incomplete(Reason),
}

macro_rules! reasons {
    ($($variant:ident = $code:ident, $name:literal, $explanation:literal;)*) => {
        /// Why a stack is incomplete.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum Reason {
            $(#[doc = $explanation] $variant = types::$code,)*
        }

        impl Reason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in profiles and JSON, which never changes.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What happened, as a clause.
            pub const fn explanation(self) -> &'static str {
                match self { $(Self::$variant => $explanation,)* }
            }
        }
    };
}

reasons! {
    NoUnwindInfo = END_NO_UNWIND_INFO, "no-unwind-info",
        "the code has no unwind information, and neither its instructions nor a frame pointer show its caller";
    UnsupportedRule = END_UNSUPPORTED_RULE, "unsupported-rule",
        "the unwind information uses a form that unspool cannot follow";
    MissingFile = END_MISSING_FILE, "missing-file",
        "the file that holds the code could not be read";
    UnreadableMemory = END_UNREADABLE_MEMORY, "unreadable-memory",
        "the stack could not be read";
    UnknownRegister = END_UNKNOWN_REGISTER, "unknown-register",
        "the caller is found through a register whose value is lost";
    ZeroReturnAddress = END_ZERO_RETURN_ADDRESS, "zero-return-address",
        "a return address is zero, in a function that is no known root";
    BadReturnAddress = END_BAD_RETURN_ADDRESS, "bad-return-address",
        "a return address points to no code";
    Loop = END_LOOP, "loop",
        "the stack leads back to one of its own frames";
    TooDeep = END_TOO_DEEP, "too-deep",
        "the stack has more frames than the limit";
    ShortCopy = END_SHORT_COPY, "short-copy",
        "the rest of the stack lies outside the copy that was taken of it";
    UnknownMapping = END_UNKNOWN_MAPPING, "unknown-mapping",
        "it is not known which code was mapped at that address at that moment";
    StackLost = END_STACK_LOST, "stack-lost",
        "the length of a wait is known, but its stack could not be taken or delivered";
    NotSampled = END_NOT_SAMPLED, "not-sampled",
        "this CPU time is known from the kernel's accounts, and no sample was taken in it";
    ScriptNotRead = END_SCRIPT_NOT_READ, "script-not-read",
        "an interpreter was running, and its frames could not be read at that moment";
    BadScriptFrame = END_BAD_SCRIPT_FRAME, "bad-script-frame",
        "an interpreter's frames were damaged, or halfway through a change";
    ScriptGone = END_SCRIPT_GONE, "script-gone",
        "an interpreted function was freed, or its process ended, before its name was read";
    UnsupportedRuntime = END_UNSUPPORTED_RUNTIME, "unsupported-runtime",
        "an interpreter was running whose version or build unspool does not know";
    FrozenFrames = END_FROZEN_FRAMES, "frozen-frames",
        "some frames of a virtual thread are on the heap, and were not read";
}

impl End {
    pub(crate) const fn code(self) -> u8 {
        match self {
            Self::Complete => types::END_ROOT,
            Self::Incomplete(reason) => reason as u8,
        }
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        let reason = || Reason::ALL.iter().copied().find(|&reason| reason as u8 == code);
        if code == types::END_ROOT { Some(Self::Complete) } else { reason().map(Self::Incomplete) }
    }

    /// Why the stack is incomplete, if it is.
    pub fn reason(self) -> Option<Reason> {
        match self {
            Self::Complete => None,
            Self::Incomplete(reason) => Some(reason),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
