//! What `walk.h` has to know of a build, from its symbols, its tables and its code.

use memchr::memmem;
use unspool_binary::{Elf, ElfAddress, ProcessAddress};
use unspool_target::Memory;
use zerocopy::FromZeros;

use super::tables::Tables;
use super::{LOOPS, code};
use crate::types::perl::{PerlLayout, PerlLoop};

/// The releases whose contexts, subs and ops are laid out as `objects.h` says.
const VERSIONS: [u8; 5] = [36, 38, 40, 42, 44];

pub struct Layout {
    /// With the file's own addresses, and without those of the `variables`.
    pub words: PerlLayout,
    variables: Variables,
}

enum Variables {
    /// Each interpreter is a structure. This is `PL_curinterp`, which points to the first.
    Fields(Global),
    /// The one interpreter's `PL_op`, `PL_savestack`, `PL_curcop` and `PL_curstackinfo`.
    Globals([Global; 4]),
}

/// An exported variable. A program that uses it can have it moved out of the library.
#[derive(Clone, Copy)]
struct Global {
    address: ElfAddress,
    /// Where the library finds out where it is.
    slot: Option<ElfAddress>,
}

impl Global {
    fn in_process(self, bias: u64, memory: &dyn Memory) -> u64 {
        let moved = self.slot.and_then(|slot| memory.read_u64(ProcessAddress(slot.plus(bias).0)));
        moved.filter(|&address| address != 0).unwrap_or(self.address.plus(bias).0)
    }
}

impl Layout {
    /// The error names what is not supported.
    pub fn of(elf: &Elf, tables: &Tables<'_>) -> Result<Self, String> {
        let byte = |name| bytes_of(elf, name)?.first().copied();
        let (revision, version) =
            byte("PL_revision").zip(byte("PL_version")).ok_or("this build of Perl")?;
        if revision != 5 || !VERSIONS.contains(&version) {
            return Err(format!("Perl {revision}.{version}"));
        }
        Self::of_known_version(elf, tables).ok_or(format!("this build of Perl 5.{version}"))
    }

    fn of_known_version(elf: &Elf, tables: &Tables<'_>) -> Option<Self> {
        let options = bytes_of(elf, "PL_bincompat_options")?;
        let has = |option: &str| memmem::find(options, option.as_bytes()).is_some();
        let global = |name| {
            Some(Global { address: elf.find_symbol(name)?.address(), slot: tables.slot_of(name) })
        };
        let op = |name| tables.op(name);
        let mut words = PerlLayout {
            has_file_globs: (!has("USE_ITHREADS")).into(),
            glob_package: if has("USE_LONG_DOUBLE") || has("USE_QUADMATH") { 48 } else { 40 },
            nextstate: op("nextstate")?,
            dbstate: op("dbstate")?,
            scope: op("scope")?,
            leaving: [op("leavesub")?, op("leavesublv")?, op("return")?, op("leaveeval")?],
            ..PerlLayout::new_zeroed()
        };
        let has_fields = has("MULTIPLICITY");
        let loop_of = |name| {
            let symbol = elf.find_symbol(name)?;
            let register = if has_fields { code::register_of_argument(elf, name)? } else { 0 };
            Some(PerlLoop { start: symbol.address().0, size: symbol.size(), reg: register.into() })
        };
        let standard = loop_of(LOOPS[0])?;
        words.loops = [standard, loop_of(LOOPS[1]).unwrap_or(standard)];

        let variables = if has_fields {
            words.stack = code::offset_of_stack(elf)?;
            (words.op, words.saves, words.statement) = (8, 40, words.stack - 16);
            Variables::Fields(global("PL_curinterp")?)
        } else {
            let [op, saves, statement, stack] =
                ["PL_op", "PL_savestack", "PL_curcop", "PL_curstackinfo"].map(global);
            Variables::Globals([op?, saves?, statement?, stack?])
        };
        Some(Self { words, variables })
    }

    /// Its words for a process that has loaded the file `bias` bytes above its addresses.
    pub fn in_process(&self, bias: u64, memory: &dyn Memory) -> PerlLayout {
        let mut words = self.words;
        words.loops.iter_mut().for_each(|it| it.start = it.start.wrapping_add(bias));
        match self.variables {
            Variables::Fields(first) => words.first_interpreter = first.in_process(bias, memory),
            Variables::Globals(globals) => {
                let addresses = globals.map(|global| global.in_process(bias, memory));
                words.only_interpreter = addresses[0];
                [words.op, words.saves, words.statement, words.stack] =
                    addresses.map(|address| address.wrapping_sub(addresses[0]));
            }
        }
        words
    }

    /// Whether an interpreter has been made.
    pub fn has_started(&self, bias: u64, memory: &dyn Memory) -> bool {
        let (Variables::Fields(global) | Variables::Globals([.., global])) = self.variables;
        memory.read_u64(ProcessAddress(global.in_process(bias, memory))).is_some_and(|it| it != 0)
    }
}

fn bytes_of<'a>(elf: &'a Elf, name: &str) -> Option<&'a [u8]> {
    let symbol = elf.find_symbol(name)?;
    elf.bytes_at(symbol.address())?.get(..symbol.size() as usize)
}
