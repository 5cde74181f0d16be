//! What a Callgrind file says, with each name and each site held once.

use rustc_hash::FxHashMap;

use super::header::Header;
use crate::input::amount::Amount;
use crate::model::{IndexMap, IndexSet};

/// An index into [`Graph::names`].
pub type Name = usize;
/// The name of whatever the file leaves unnamed.
pub const UNKNOWN: Name = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Function {
    pub object: Name,
    pub file: Name,
    pub name: Name,
}

/// A line of a function, and the function called from there, if the cost is not its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub function: usize,
    pub file: Name,
    pub line: u32,
    pub callee: Option<usize>,
}

#[derive(Default)]
pub struct Costs {
    /// One for each event. Those that are missing at the end are zero.
    pub amounts: Vec<Amount>,
    pub calls: i64,
}

impl Costs {
    pub fn of(&self, event: usize) -> Amount {
        self.amounts.get(event).copied().unwrap_or(0)
    }
}

pub struct Graph {
    pub header: Header,
    pub names: IndexSet<Box<str>>,
    pub functions: IndexSet<Function>,
    pub sites: IndexMap<Site, Costs>,
}

impl Default for Graph {
    fn default() -> Self {
        let (header, functions, sites) = Default::default();
        Self { header, names: IndexSet::from_iter(["???".into()]), functions, sites }
    }
}

impl Graph {
    pub fn known(&self, name: Name) -> Option<&str> {
        Some(&*self.names[name]).filter(|text| name != UNKNOWN && !text.is_empty())
    }

    /// For each function, the one that has its lines, if any has. Not every tool gives a callee's
    /// file and object, so it may be found by its name alone.
    pub fn definitions(&self) -> Vec<Option<usize>> {
        let mut has_lines = vec![false; self.functions.len()];
        let mut by_name = FxHashMap::default();
        for site in self.sites.keys() {
            has_lines[site.function] = true;
            by_name.entry(self.functions[site.function].name).or_insert(site.function);
        }
        let definition = |index: usize| match has_lines[index] {
            true => Some(index),
            false => by_name.get(&self.functions[index].name).copied(),
        };
        (0..self.functions.len()).map(definition).collect()
    }
}
