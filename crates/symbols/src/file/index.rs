//! A file's code symbols, by address. No name is read until its symbol is asked for.

use std::cmp::Reverse;
use std::ops::Range;

use object::read::elf::SectionHeader;
use object::{LittleEndian as LE, SectionIndex, elf};
use unspool_binary::{Elf, ElfAddress, Symbol, SymbolTable};

/// Real symbols nest a few deep and have a few aliases, or some hundreds after identical code is
/// folded. The limit keeps a hostile table from making each lookup a scan.
const MAX_STEPS: usize = 1024;

pub(super) struct SymbolIndex<'a> {
    tables: Tables<'a>,
    /// Ordered by start, and the longest first.
    spans: Vec<Span>,
}

/// `.symtab` and `.dynsym`, whose symbols are numbered in one run.
struct Tables<'a>(SymbolTable<'a>, SymbolTable<'a>);

impl<'a> Tables<'a> {
    fn symbol(&self, span: &Span) -> Symbol<'a> {
        let number = span.symbol as usize;
        let symbol = self.0.get(number).or_else(|| self.1.get(number - self.0.len()));
        symbol.expect("each span was made from one")
    }
}

#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
    symbol: u32,
    /// The last earlier span that covers this one's start, or `u32::MAX`.
    enclosing: u32,
}

impl<'a> SymbolIndex<'a> {
    /// Joins the `.dynsym` of `elf` with the `.symtab` of `full`, which may be the same file.
    pub fn new(elf: &'a Elf, full: &'a Elf) -> Self {
        let code: Vec<_> = elf.segments().iter().filter(|segment| segment.executable).collect();
        let in_code = |symbol: &Symbol| {
            code.iter().any(|segment| {
                symbol
                    .address()
                    .offset_from(segment.address)
                    .is_some_and(|n| n < segment.memory_size)
            })
        };
        let tables = Tables(full.symbols(), elf.dynamic_symbols());
        let dynamic = tables.1.numbered().map(|(index, symbol)| (tables.0.len() + index, symbol));
        let span = |(number, symbol): (usize, Symbol)| {
            let start =
                Some(symbol.address().0).filter(|_| may_be_code(&symbol) && in_code(&symbol))?;
            let end = start.saturating_add(symbol.size());
            Some(Span { start, end, symbol: number.try_into().ok()?, enclosing: 0 })
        };
        let mut spans: Vec<_> = tables.0.numbered().filter_map(span).collect();
        // A table without local functions has gaps, which a symbol of no size must not fill.
        let is_local_function = |span: &Span| {
            tables.symbol(span).entry().st_bind() == elf::STB_LOCAL && span.end > span.start
        };
        let is_file = |symbol: Symbol| symbol.entry().st_type() == elf::STT_FILE;
        let complete = spans.iter().any(is_local_function) || tables.0.defined().any(is_file);
        let stretchable = if complete { tables.0.len() } else { 0 };
        spans.extend(dynamic.filter_map(span));

        spans.sort_unstable_by_key(|span| (span.start, Reverse(span.end)));
        let sections = full.section_headers();
        give_sizes(&mut spans, |span| {
            let entry = tables.symbol(span).entry();
            if span.symbol as usize >= stretchable {
                let is_function = entry.st_type() != elf::STT_NOTYPE;
                return span.start.saturating_add(is_function.into());
            }
            let section = SectionIndex(entry.st_shndx.get(LE).0.into());
            let section = sections.section(section).ok();
            let code = section.filter(|section| section.sh_flags(LE).contains(elf::SHF_EXECINSTR));
            code.filter(|section| section.sh_addr(LE) <= span.start)
                .map_or(0, |section| section.sh_addr(LE).saturating_add(section.sh_size(LE)))
        });
        link_enclosing(&mut spans);
        spans.shrink_to_fit();
        Self { tables, spans }
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.spans[..])
    }

    /// The best-known name of the smallest function that `address` lies in.
    pub fn covering(&self, address: ElfAddress) -> Option<Symbol<'a>> {
        self.aliases_covering(address)?.min_by_key(obscurity)
    }

    /// The indirect function whose resolver starts at `address`.
    pub fn resolved_by(&self, address: ElfAddress) -> Option<Symbol<'a>> {
        let aliases = self.aliases_covering(address)?.filter(|symbol| symbol.address() == address);
        aliases.min_by_key(|it| (it.entry().st_type() != elf::STT_GNU_IFUNC, obscurity(it)))
    }

    pub fn all(&self) -> impl Iterator<Item = (Range<ElfAddress>, Symbol<'a>)> {
        self.spans.chunk_by(Span::is_alias_of).filter_map(|aliases| {
            let symbols = aliases.iter().map(|span| self.tables.symbol(span));
            let range = ElfAddress(aliases[0].start)..ElfAddress(aliases[0].end);
            Some((range, symbols.filter(is_named).min_by_key(obscurity)?))
        })
    }

    fn aliases_covering(&self, address: ElfAddress) -> Option<impl Iterator<Item = Symbol<'a>>> {
        let last = self.spans.partition_point(|span| span.start <= address.0).checked_sub(1)?;
        let outward = std::iter::successors(Some(last), |&index| {
            Some(self.spans[index].enclosing as usize).filter(|&outer| outer < index)
        });
        let found = outward.take(MAX_STEPS).find(|&index| address.0 < self.spans[index].end)?;
        let before = self.spans[..=found].iter().rev().take(MAX_STEPS);
        let aliases = before.take_while(move |span| span.is_alias_of(&self.spans[found]));
        Some(aliases.map(|span| self.tables.symbol(span)).filter(is_named))
    }
}

impl Span {
    fn is_alias_of(&self, other: &Self) -> bool {
        (self.start, self.end) == (other.start, other.end)
    }
}

fn may_be_code(symbol: &Symbol) -> bool {
    match symbol.entry().st_type() {
        elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
        // arm64 marks code and data with `$x` and `$d`; `.L` and `.annobin` labels are the tools' own.
        elf::STT_NOTYPE => {
            symbol.entry().st_shndx.get(LE) != elf::SHN_ABS
                && !matches!(symbol.name(), [] | [b'$', _] | [b'$', _, b'.', ..] | [b'.', ..])
        }
        _ => false,
    }
}

fn is_named(symbol: &Symbol) -> bool {
    !symbol.name().is_empty()
}

/// Assembly often gives no size. Such a symbol reaches to the next one or to its `limit`, unless it
/// is a label inside a function that has a size.
fn give_sizes(spans: &mut Vec<Span>, limit: impl Fn(&Span) -> u64) {
    let (mut covered, mut next) = (0, 0);
    for index in 0..spans.len() {
        let span = spans[index];
        if span.end > span.start {
            covered = covered.max(span.end);
        } else if span.start >= covered {
            next = next.max(index);
            while spans.get(next).is_some_and(|next| next.start == span.start) {
                next += 1;
            }
            spans[index].end = limit(&span).min(spans.get(next).map_or(u64::MAX, |it| it.start));
        }
    }
    spans.retain(|span| span.end > span.start);
    for run in spans.chunk_by_mut(|a, b| a.start == b.start) {
        run.sort_unstable_by_key(|span| Reverse(span.end));
    }
}

fn link_enclosing(spans: &mut [Span]) {
    for index in 0..spans.len() {
        let mut outer = (index as u32).wrapping_sub(1);
        while let Some(ended) = spans.get(outer as usize).filter(|it| it.end <= spans[index].start)
        {
            outer = ended.enclosing;
        }
        spans[index].enclosing = outer;
    }
}

/// Orders aliases: `malloc` before `__libc_malloc`, and `free` before the obsolete `cfree`.
fn obscurity<'a>(symbol: &Symbol<'a>) -> impl Ord + use<'a> {
    let (name, entry) = (symbol.name(), symbol.entry());
    // The vDSO's plain aliases would look like the C library's functions calling themselves.
    let name_in_vdso = name.starts_with(b"__vdso_");
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    let binding = entry.st_bind();
    let (label, local) = (entry.st_type() == elf::STT_NOTYPE, binding == elf::STB_LOCAL);
    (label, !name_in_vdso, local, underscores, name.len(), binding == elf::STB_WEAK, name)
}
