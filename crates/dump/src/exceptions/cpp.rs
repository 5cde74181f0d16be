//! The exception that a C++ thread is handling. One that nothing catches counts as handled by
//! `std::terminate`. The layouts are those of the Itanium C++ ABI, in libstdc++ and libc++abi.

use object::LittleEndian;
use object::elf::PT_TLS;
use object::read::elf::ProgramHeader;
use unspool_binary::{Arch, Elf, ProcessAddress};
use unspool_runtimes::Exception;
use unspool_symbols::demangle;
use unspool_target::{Memory, Target};

use super::MAX_MESSAGE;

/// How much of a thread's static storage is searched, and how much of each library's own.
const STATIC_REACH: u64 = 64 << 10;
const BLOCK_REACH: u64 = 256;
const MAX_BLOCKS: u64 = 256;
/// More bases than this are damage.
const MAX_BASES: u32 = 256;

/// From the `_Unwind_Exception` back to the pointer to the type, and on to the object.
const TYPE_BEFORE: u64 = 80;
const OBJECT_AFTER: u64 = 32;

/// The standard exceptions that hold their message just after their virtual table's pointer.
const WITH_MESSAGE: [&str; 2] = ["St13runtime_error", "St11logic_error"];

pub fn exception(target: &Target, thread_pointer: ProcessAddress) -> Option<Exception> {
    let reader = Reader(target);
    let unwinding = reader.thread_locals(thread_pointer.0).find_map(|it| reader.unwinding(it))?;
    let (class, object) =
        (reader.word(unwinding.wrapping_sub(TYPE_BEFORE))?, unwinding + OBJECT_AFTER);
    let mangled = reader.name(class)?;
    let message = match &*mangled {
        "PKc" | "Pc" => reader.text(object),
        name if name.starts_with("NSt7__cxx1112basic_stringIc") => reader.text(object),
        _ => reader.message(class, object, &mut { MAX_BASES }),
    };
    let symbol = format!("_ZTS{mangled}");
    Some(Exception {
        class: demangle(&symbol).trim_start_matches("typeinfo name for ").into(),
        message,
    })
}

fn thread_local_size(elf: &Elf) -> Option<u64> {
    let header = elf.program_headers().iter().find(|it| it.p_type(LittleEndian) == PT_TLS)?;
    Some(header.p_memsz(LittleEndian))
}

struct Reader<'a>(&'a Target);

impl Reader<'_> {
    /// The words of the thread's storage. One is `caughtExceptions`, which no symbol names.
    fn thread_locals(&self, pointer: u64) -> impl Iterator<Item = u64> {
        let (is_above, table) =
            (self.0.arch == Arch::Arm64, if self.0.arch == Arch::Arm64 { 0 } else { 8 });
        let size = |file| {
            Some(
                thread_local_size(&self.0.binary(file).ok()?.elf)?
                    .saturating_add(64)
                    .min(STATIC_REACH),
            )
        };
        let reach = self.0.programs().filter_map(size).sum::<u64>().min(STATIC_REACH);
        let own = (8..=reach).step_by(8).map(move |it| {
            if is_above { pointer.wrapping_add(it) } else { pointer.wrapping_sub(it) }
        });
        // A library that was loaded later has its block in glibc's table, whose length comes before it.
        let table = self.word(pointer.wrapping_add(table)).unwrap_or(0);
        let count = self.word(table.wrapping_sub(16)).unwrap_or(0).min(MAX_BLOCKS);
        let blocks = (1..=count).filter_map(move |index| self.word(table.wrapping_add(16 * index)));
        let others = blocks
            .flat_map(|block| (0..BLOCK_REACH).step_by(8).map(move |it| block.wrapping_add(it)));
        own.chain(others).filter_map(|address| self.word(address))
    }

    /// The `_Unwind_Exception` of what was thrown, if `header` is a `__cxa_exception`.
    fn unwinding(&self, header: u64) -> Option<u64> {
        // Each library has its own size of header, and its own place for the pointer to the original
        // of an exception that `std::rethrow_exception` has thrown.
        [(b"GNUCC++", 80, 0), (b"CLNGC++", 96, 8)].into_iter().find_map(
            |(vendor, size, original)| {
                let [class @ .., is_copy] = self.word(header.checked_add(size)?)?.to_be_bytes();
                match (&class == vendor, is_copy) {
                    (true, 0) => Some(header + size),
                    (true, 1) => self.word(header + original)?.checked_sub(OBJECT_AFTER),
                    _ => None,
                }
            },
        )
    }

    /// What `what()` gives for the standard exception in `object`, if there is one.
    fn message(&self, class: u64, object: u64, left: &mut u32) -> Option<String> {
        if WITH_MESSAGE.contains(&&*self.name(class)?) {
            return self.text(object.wrapping_add(8));
        }
        // The type of the `type_info` itself says how it lists its bases.
        let kind = self.name(self.word(self.word(class)?.wrapping_sub(8))?)?;
        *left = left.checked_sub(1)?;
        let field = |offset: u64| self.word(class.wrapping_add(offset));
        if kind.contains("__si_class_type_info") {
            return self.message(field(16)?, object, left);
        }
        let count = kind.contains("__vmi_class_type_info").then(|| field(16))?? >> 32;
        (0..count.min(MAX_BASES.into())).find_map(|index| {
            let (base, flags) = (field(24 + 16 * index)?, field(32 + 16 * index)?);
            let mut offset = flags.cast_signed() >> 8;
            // The offset of a virtual base is in the virtual table.
            if flags & 1 == 1 {
                offset = self.word(self.word(object)?.wrapping_add_signed(offset))?.cast_signed();
            }
            self.message(base, object.wrapping_add_signed(offset), left)
        })
    }

    fn name(&self, class: u64) -> Option<String> {
        // A star marks a type that is local to its file.
        Some(self.text(class.wrapping_add(8))?.trim_start_matches('*').to_owned())
    }

    /// The string that the pointer at `address` leads to.
    fn text(&self, address: u64) -> Option<String> {
        let bytes = self.0.read_c_string(ProcessAddress(self.word(address)?), MAX_MESSAGE)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.0.read_u64(ProcessAddress(address))
    }
}
