//! Cuts all of a file's code into functions, by its symbols, its unwind information and its sections.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use object::{Object, ObjectSection, SectionKind};
use rustc_hash::FxHashMap;
use unspool_binary::{Arch, Elf, ElfAddress};
use unspool_count_protocol::Role;
use unspool_profile::Module;
use unspool_symbols::FileSymbols;

/// Fewer bytes than this between two functions are taken for padding.
const PADDING: u64 = 32;

/// The code from one address to the next piece's.
pub struct Piece {
    pub address: ElfAddress,
    pub offset: u64,
    pub name: String,
    /// The source file, where it tells this function from another of the same name.
    pub scope: Option<Arc<str>>,
    pub role: Role,
}

/// The pieces of a file, in the order of their offsets, the first of which is zero.
pub fn of(symbols: &mut FileSymbols, file_name: &str) -> Vec<Piece> {
    let elf = symbols.binary().elf.clone();
    let sections = code_sections(&elf);
    let stubs: Vec<_> = sections.iter().filter(|(name, _)| is_plt(name)).collect();

    let named = symbols.functions().into_iter();
    let named =
        named.map(|function| (function.range.start.0..function.range.end.0, Some(function.name)));
    let entries = symbols.unwind_entries().into_iter().map(|it| (it.start.0..it.end.0, None));
    let mut ranges: Vec<_> = named.chain(entries).collect();
    ranges.retain(|(range, _)| !stubs.iter().any(|(_, stubs)| stubs.contains(&range.start)));
    ranges.sort_by_key(|(range, name)| (range.start, name.is_none()));

    let segments = elf.segments().iter().filter(|segment| segment.executable);
    let bounds = segments.map(|segment| segment.address.0).chain([elf.entry().0]);
    let bounds = bounds.chain(sections.iter().map(|(_, range)| range.start));
    let mut starts: BTreeMap<_, _> = bounds.map(|start| (start, (None, Role::Plain))).collect();
    let mut covered = None;
    for (range, name) in ranges {
        if let Some(end) = covered.filter(|&end: &u64| range.start.saturating_sub(end) >= PADDING) {
            starts.entry(end).or_insert((None, Role::Plain));
        }
        if name.is_some() || covered.is_none_or(|end| range.start >= end) {
            starts.insert(range.start, (name, Role::Plain));
        }
        covered = covered.max(Some(range.end));
    }
    if let Some(end) = covered {
        starts.entry(end).or_insert((None, Role::Plain));
    }
    for (_, range) in stubs {
        let binding = binding_stub_size(&elf, ElfAddress(range.start)).unwrap_or(0);
        starts.insert(range.start, (None, Role::BindingStub));
        starts.insert(range.start.saturating_add(binding), (None, Role::Stub));
    }

    let piece = |address: ElfAddress, offset, name: Option<String>, role| {
        let name = name.unwrap_or_else(|| Module::stand_in(file_name, address.0));
        Piece { address, offset, name, scope: None, role }
    };
    let mut pieces: Vec<_> = (starts.into_iter())
        .filter_map(|(start, (name, role))| {
            Some(piece(ElfAddress(start), offset_of(&elf, ElfAddress(start))?, name, role))
        })
        .chain([piece(ElfAddress(0), 0, None, Role::Plain)])
        .collect();
    pieces.sort_by_key(|piece| piece.offset);
    pieces.dedup_by_key(|piece| piece.offset);
    scope_namesakes(&mut pieces, symbols);
    pieces
}

/// Static functions in C and C++ share names freely. Any other name holds its scope.
fn scope_namesakes(pieces: &mut [Piece], symbols: &mut FileSymbols) {
    let may_be_static = |name: &str| !name.contains(':') || name.contains("(anonymous namespace)");
    let mut by_name = FxHashMap::<_, Vec<_>>::default();
    for (index, piece) in pieces.iter().enumerate().filter(|(_, it)| may_be_static(&it.name)) {
        by_name.entry(&piece.name).or_default().push(index);
    }
    let namesakes: Vec<_> = by_name.into_values().filter(|all| all.len() > 1).flatten().collect();
    for index in namesakes {
        let outer = symbols.lookup(pieces[index].address).pop();
        pieces[index].scope = outer.and_then(|it| it.defined_in.or(it.file));
    }
}

fn offset_of(elf: &Elf, address: ElfAddress) -> Option<u64> {
    let mut segments = elf.segments().iter().filter(|segment| segment.executable);
    let segment = segments.find(|segment| segment.addresses().contains(&address))?;
    segment.offset.0.checked_add(address.offset_from(segment.address)?)
}

fn code_sections(elf: &Elf) -> Vec<(String, Range<u64>)> {
    let Ok(parsed) = elf.parse() else { return Vec::new() };
    let code = parsed.sections().filter(|it| it.kind() == SectionKind::Text && it.size() > 0);
    code.map(|section| {
        let range = section.address()..section.address().saturating_add(section.size());
        (section.name().unwrap_or_default().to_owned(), range)
    })
    .collect()
}

fn is_plt(section: &str) -> bool {
    matches!(section, ".plt" | ".plt.sec" | ".plt.got" | ".iplt")
}

/// The size of the entry at `start`, if it is the one that saves its arguments for the loader.
fn binding_stub_size(elf: &Elf, start: ElfAddress) -> Option<u64> {
    let code = elf.bytes_at(start)?.first_chunk::<8>()?;
    match (elf.arch(), code) {
        // push GOT+8(%rip)
        (Arch::X86_64, [0xff, 0x35, ..]) => Some(16),
        // endbr64; push %r11, from mold
        (Arch::X86_64, [0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0x53, ..]) => Some(32),
        // stp x16, x30, [sp, #-16]!, perhaps after bti
        (Arch::Arm64, [0xf0, 0x7b, 0xbf, 0xa9, ..] | [.., 0xf0, 0x7b, 0xbf, 0xa9]) => Some(32),
        _ => None,
    }
}
