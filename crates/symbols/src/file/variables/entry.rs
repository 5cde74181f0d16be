//! An entry of DWARF, whose attributes can lie in the entries that it refers to.

use std::iter::successors;
use std::ops::Range;

use gimli::{AttributeValue, DwAt, DwTag, UnitOffset, UnitRef};
use typed_arena::Arena;

use crate::file::definitions::{Definitions, ParsedUnit};
use crate::file::units::Reader;

/// A longer chain of references is a loop.
const MAX_REFERENCES: usize = 32;

/// Follows references into other units, which link-time optimization and `dwz` make.
pub struct Links<'u, 'a> {
    pub definitions: &'u Definitions<'a>,
    pub kept: Arena<ParsedUnit<'a>>,
}

#[derive(Clone, Copy)]
pub struct Entry<'u, 'a> {
    pub links: &'u Links<'u, 'a>,
    pub unit: UnitRef<'u, Reader<'a>>,
    pub in_supplement: bool,
    pub offset: UnitOffset,
}

impl<'u, 'a> Entry<'u, 'a> {
    pub fn tag(self) -> Option<DwTag> {
        Some(self.unit.entry(self.offset).ok()?.tag())
    }

    /// An attribute that this very entry has.
    pub fn own(self, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.unit.entry(self.offset).ok()?.attr_value(name)
    }

    /// An attribute, with the entry that has it. An inlined copy leaves it to its abstract origin.
    pub fn attribute(self, name: DwAt) -> Option<(Self, AttributeValue<Reader<'a>>)> {
        let origin = |entry: &Self| {
            entry.follow(
                entry
                    .own(gimli::DW_AT_abstract_origin)
                    .or_else(|| entry.own(gimli::DW_AT_specification))?,
            )
        };
        successors(Some(self), origin).take(MAX_REFERENCES).find_map(|it| Some((it, it.own(name)?)))
    }

    pub fn number(self, name: DwAt) -> Option<u64> {
        self.attribute(name)?.1.udata_value()
    }

    pub fn name(self) -> Option<String> {
        let (entry, name) = self.attribute(gimli::DW_AT_name)?;
        Some(entry.unit.attr_string(name).ok()?.to_string_lossy().into_owned())
    }

    /// The function that it is a copy of.
    pub fn origin(self) -> Option<Self> {
        self.follow(self.own(gimli::DW_AT_abstract_origin)?)
    }

    /// Its type, without `typedef`s and qualifiers.
    pub fn bare_type(self) -> Option<Self> {
        let named = |entry: &Self| {
            let (holder, reference) = entry.attribute(gimli::DW_AT_type)?;
            holder.follow(reference)
        };
        let wrappers = [
            gimli::DW_TAG_typedef,
            gimli::DW_TAG_const_type,
            gimli::DW_TAG_volatile_type,
            gimli::DW_TAG_restrict_type,
            gimli::DW_TAG_atomic_type,
        ];
        let is_bare = |entry: &Self| entry.tag().is_some_and(|tag| !wrappers.contains(&tag));
        successors(named(&self), named).take(MAX_REFERENCES).find(is_bare)
    }

    pub fn children(self) -> Vec<(DwTag, Self)> {
        let mut found = Vec::new();
        let Ok(mut tree) = self.unit.entries_tree(Some(self.offset)) else { return found };
        let Ok(mut children) = tree.root().map(|root| root.children()) else { return found };
        while let Ok(Some(child)) = children.next() {
            found.push((child.entry().tag(), Self { offset: child.entry().offset(), ..self }));
        }
        found
    }

    /// The addresses of its code. A function's start with its entry.
    pub fn ranges(self) -> Vec<Range<u64>> {
        let ranges = self.unit.entry(self.offset).and_then(|entry| self.unit.die_ranges(&entry));
        let Ok(mut ranges) = ranges else { return Vec::new() };
        std::iter::from_fn(|| ranges.next().ok()?).map(|it| it.begin..it.end).collect()
    }

    fn follow(self, reference: AttributeValue<Reader<'a>>) -> Option<Self> {
        let (in_supplement, offset) = match reference {
            AttributeValue::UnitRef(offset) => return Some(Self { offset, ..self }),
            AttributeValue::DebugInfoRef(offset) if self.unit.dwo_id.is_none() => {
                (self.in_supplement, offset)
            }
            AttributeValue::DebugInfoRefSup(offset) => (true, offset),
            _ => return None,
        };
        let Links { definitions, kept } = self.links;
        let other = &*kept.alloc(definitions.unit_at(in_supplement, offset)?);
        let (unit, offset) = (
            other.unit_ref(definitions.file(in_supplement)?),
            offset.to_unit_offset(&other.header)?,
        );
        Some(Self { unit, in_supplement, offset, ..self })
    }
}
