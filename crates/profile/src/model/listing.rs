//! The source text and the instructions of a function. Of all the formats, only the viewer's page holds them.

use super::{Frame, ModuleId};

/// What could be found of one function's code.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// The stretches of source that it has.
    pub excerpts: Vec<Excerpt>,
    /// Its instructions, in order of module and address. Those of a long function can have gaps.
    pub instructions: Vec<Instruction>,
    /// What is missing or in doubt, in whole sentences.
    pub remarks: Vec<String>,
}

/// Some consecutive lines of a source file.
#[derive(Clone, Debug)]
pub struct Excerpt {
    /// The file, as frames name it.
    pub file: String,
    /// The number of the first line.
    pub first: u32,
    /// Their text.
    pub lines: Vec<String>,
}

/// A machine instruction.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// The file that holds it.
    pub module: ModuleId,
    /// Where it is, as the profile's frames count addresses.
    pub at: u64,
    /// Its ELF address, which is most often the same.
    pub address: u64,
    /// Its length in bytes.
    pub length: u64,
    /// In assembly language.
    pub text: String,
    /// The file and line in the listed function that it belongs to.
    pub line: Option<(String, u32)>,
    /// The innermost function that was inlined there, if any.
    pub inlined: Option<String>,
}

impl Listing {
    /// The index of the instruction that a frame was running.
    pub fn instruction_of(&self, frame: &Frame<'_>) -> Option<usize> {
        self.instruction_at(frame.module?, frame.address?)
    }

    /// The index of the instruction that has a byte at `address`.
    pub fn instruction_at(&self, module: ModuleId, address: u64) -> Option<usize> {
        let after = self.instructions.partition_point(|it| (it.module, it.at) <= (module, address));
        let found = &self.instructions[after.checked_sub(1)?];
        (found.module == module && address - found.at < found.length).then(|| after - 1)
    }
}
