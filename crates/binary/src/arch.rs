//! The architectures that unspool understands, whichever one it runs on.

use std::fmt;

/// A processor architecture. Both are 64-bit and little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    /// x86-64.
    X86_64,
    /// arm64, also called AArch64.
    Arm64,
}

impl Arch {
    /// The architecture that this build of unspool runs on.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };

    /// The DWARF number of the stack pointer.
    pub const fn stack_pointer(self) -> u8 {
        match self {
            Self::X86_64 => 7,
            Self::Arm64 => 31,
        }
    }

    /// The DWARF number of the frame pointer.
    pub const fn frame_pointer(self) -> u8 {
        match self {
            Self::X86_64 => 6,
            Self::Arm64 => 29,
        }
    }

    /// The DWARF column of the return address: the link register, where there is one.
    pub const fn return_address(self) -> u8 {
        match self {
            Self::X86_64 => 16,
            Self::Arm64 => 30,
        }
    }

    /// The registers that a call preserves, as a bit for each DWARF number.
    pub const fn callee_saved(self) -> u32 {
        match self {
            // rbx, rbp and r12 to r15.
            Self::X86_64 => 1 << 3 | 1 << 6 | 0xf << 12,
            // x19 to x29.
            Self::Arm64 => 0x7ff << 19,
        }
    }

    /// The names of the general registers, indexed by DWARF number.
    pub const fn register_names(self) -> &'static [&'static str] {
        match self {
            Self::X86_64 => &[
                "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11",
                "r12", "r13", "r14", "r15",
            ],
            Self::Arm64 => &[
                "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12",
                "x13", "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24",
                "x25", "x26", "x27", "x28", "x29", "x30", "sp",
            ],
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86-64",
            Self::Arm64 => "arm64",
        })
    }
}
