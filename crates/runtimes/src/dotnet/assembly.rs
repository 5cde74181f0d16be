//! The names of an assembly's methods, which are read from its metadata as they are needed.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_target::Memory;

use super::metadata::Metadata;
use super::names::{self, TypeName};
use super::pdb::Pdb;
use super::schema::{ASSEMBLY, METHOD_ORDER, METHODS, NESTED_TYPES, TYPE_PARAMETERS, TYPES};

const MAX_NESTING: usize = 32;
const MAX_TYPE_PARAMETERS: usize = 32;

pub struct Assembly {
    /// Such as `System.Linq.dll`.
    pub file: Arc<str>,
    pub pdb: Option<Pdb>,
    metadata: Metadata,
    /// For each type, where its methods start.
    first_methods: Vec<u32>,
    /// Empty if the methods lie in the order of their types.
    method_order: Vec<u32>,
    outer_types: FxHashMap<u32, u32>,
    /// The owner and the row of each type parameter, in order.
    parameters: Vec<(u32, u32)>,
}

impl Assembly {
    /// `name` is what the runtime calls it.
    pub fn open(memory: &dyn Memory, metadata: Metadata, name: &str) -> Option<Self> {
        let column = |table, column| metadata.column(memory, table, column);
        let mut parameters: Vec<_> = column(TYPE_PARAMETERS, 2)?.into_iter().zip(1..).collect();
        parameters.sort_unstable();
        Some(Self {
            file: format!("{name}.dll").into(),
            pdb: None,
            first_methods: column(TYPES, 5)?,
            method_order: column(METHOD_ORDER, 0)?,
            outer_types: column(NESTED_TYPES, 0)?
                .into_iter()
                .zip(column(NESTED_TYPES, 1)?)
                .collect(),
            parameters,
            metadata,
        })
    }

    /// What its metadata calls it.
    pub fn name(&self, memory: &dyn Memory) -> Option<String> {
        self.metadata.text(memory, ASSEMBLY, 1, 2)
    }

    pub fn bytes(&self) -> usize {
        let words = self.first_methods.len() + self.method_order.len();
        let pairs = self.outer_types.capacity() + self.parameters.len();
        size_of::<Self>() + 4 * words + 8 * pairs + self.pdb.as_ref().map_or(0, Pdb::bytes)
    }

    /// The whole name of the method in this row.
    pub fn method_name(&self, memory: &dyn Memory, row: u32) -> Option<String> {
        let method = self.metadata.text(memory, METHODS, row, 3)?;
        let place = match self.method_order.is_empty() {
            true => row,
            false => self.method_order.iter().position(|&it| it == row)? as u32 + 1,
        };
        let own = self.first_methods.partition_point(|&first| first <= place) as u32;
        let rows = std::iter::successors(Some(own), |row| self.outer_types.get(row).copied());
        let rows: Vec<_> = rows.take(MAX_NESTING).collect();
        let namespace = self.metadata.text(memory, TYPES, *rows.last()?, 2)?;
        let types = rows.iter().rev().map(|&row| self.type_name(memory, row));
        Some(names::readable(&namespace, &types.collect::<Option<Vec<_>>>()?, &method))
    }

    /// A name ends in the number of type parameters that it adds to those of its outer types.
    fn type_name(&self, memory: &dyn Memory, row: u32) -> Option<TypeName> {
        let whole = self.metadata.text(memory, TYPES, row, 1)?;
        let counted = whole.rsplit_once('`').and_then(|(name, it)| Some((name, it.parse().ok()?)));
        let (name, count) = counted.unwrap_or((&whole, 0));
        let end = self.parameters.partition_point(|&(owner, _)| owner <= row << 1);
        let own = self.parameters[..end].iter().rev().take_while(|(owner, _)| *owner == row << 1);
        let text = |&(_, row): &(u32, u32)| self.metadata.text(memory, TYPE_PARAMETERS, row, 3);
        let own = own.take(MAX_TYPE_PARAMETERS.min(count)).map(text);
        let mut parameters = own.collect::<Option<Vec<_>>>()?;
        parameters.reverse();
        Some(TypeName { name: name.into(), parameters })
    }
}

#[cfg(test)]
mod tests {
    use unspool_testkit::{Scratch, damaged};

    use super::super::bytes::FileBytes;
    use super::super::image::Image;
    use super::super::pdb_files::embedded;
    use super::*;

    /// The name of each method, and the PDB that the file holds.
    fn read(file: &[u8]) -> Option<(Vec<String>, Option<Vec<u8>>)> {
        let memory = &FileBytes(file);
        let image = Image::open(memory, 0)?;
        let metadata = Metadata::open(memory, image.metadata(memory)?)?;
        let assembly = Assembly::open(memory, metadata, "Calls")?;
        assembly.name(memory);
        let names = (0..100).filter_map(|row| assembly.method_name(memory, row)).collect();
        let place = image.pdb(memory).and_then(|link| link.embedded);
        Some((names, place.and_then(|place| embedded(memory, place).ok())))
    }

    #[test]
    fn damaged_assemblies_and_pdbs_do_no_harm() {
        let scratch = Scratch::new();
        scratch.build_dotnet("Calls -debug:embedded");
        let file = std::fs::read(scratch.path("Calls.dll")).unwrap();
        let (names, pdb) = read(&file).unwrap();
        assert!(names.contains(&"Tests.Box<TKey,TValue>.Lid<TColour>..ctor".into()), "{names:?}");
        damaged(&file, 1000, |file| drop(read(&file)));

        let id = Image::open(&FileBytes(&file), 0).unwrap().pdb(&FileBytes(&file)).unwrap().id;
        let lines = |file: &[u8]| {
            let pdb = Pdb::parse(file, &id).ok();
            pdb.map_or(0, |pdb| (0..100).map(|row| pdb.points(row).len()).sum())
        };
        assert!(lines(pdb.as_ref().unwrap()) > 100);
        damaged(&pdb.unwrap(), 1000, |file| assert!(lines(&file) < 100 * 4096));
    }
}
