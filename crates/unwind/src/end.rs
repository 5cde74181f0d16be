//! How a walk ends: at a root, or with a reason.

use std::fmt;

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    /// It reached the frame in which its thread or fiber began.
    Complete,
    /// It stopped before that.
    Incomplete(Reason),
}

macro_rules! reasons {
    ($($variant:ident = $code:literal, $name:literal, $explanation:literal;)*) => {
        /// Why a stack is incomplete. The values are those of `enum end` in `walker/types.h`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Reason {
            $(#[doc = $explanation] $variant = $code,)*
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
    NoUnwindInfo = 3, "no-unwind-info",
        "the code has no unwind information, and neither its instructions nor a frame pointer show its caller";
    UnsupportedRule = 4, "unsupported-rule",
        "the unwind information uses a form that unspool cannot follow";
    MissingFile = 5, "missing-file",
        "the file that holds the code could not be read";
    UnreadableMemory = 6, "unreadable-memory",
        "the stack could not be read";
    UnknownRegister = 7, "unknown-register",
        "the caller is found through a register whose value is lost";
    ZeroReturnAddress = 8, "zero-return-address",
        "a return address is zero, in a function that is no known root";
    BadReturnAddress = 9, "bad-return-address",
        "a return address points to no code";
    Loop = 10, "loop",
        "the stack leads back to one of its own frames";
    TooDeep = 11, "too-deep",
        "the stack has more frames than the limit";
    ShortCopy = 12, "short-copy",
        "the rest of the stack lies outside the copy that was taken of it";
    UnknownMapping = 13, "unknown-mapping",
        "it is not known which code was mapped at that address at that moment";
    StackLost = 14, "stack-lost",
        "the length of a wait is known, but its stack could not be taken or delivered";
    NotSampled = 15, "not-sampled",
        "this CPU time is known from the kernel's accounts, and no sample was taken in it";
    ScriptNotRead = 32, "script-not-read",
        "an interpreter was running, and its frames could not be read at that moment";
    BadScriptFrame = 33, "bad-script-frame",
        "an interpreter's frames were damaged, or halfway through a change";
    ScriptGone = 34, "script-gone",
        "an interpreted function was freed, or its process ended, before its name was read";
    UnsupportedRuntime = 35, "unsupported-runtime",
        "an interpreter was running whose version or build unspool does not know";
}

const ROOT: u8 = 1;

impl End {
    pub(crate) const fn code(self) -> u8 {
        match self {
            Self::Complete => ROOT,
            Self::Incomplete(reason) => reason as u8,
        }
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        let reason = || Reason::ALL.iter().copied().find(|&reason| reason as u8 == code);
        if code == ROOT { Some(Self::Complete) } else { reason().map(Self::Incomplete) }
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
