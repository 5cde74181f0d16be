//! The names of classes and modules. Up to 3.2 they are kept among the instance variables.

use std::iter::successors;

use super::objects::Objects;
use super::symbols;
use crate::types::ruby::{RUBY_CLASS_PATH, RUBY_CLASS_VARIABLES};

/// The most instance variables of a class that are looked at.
const MAX_VARIABLES: usize = 4096;
/// `T_ICLASS`, which stands for a module among the ancestors of a class.
const INCLUDED_MODULE: u32 = 0x1c;
/// From 3.3, the byte whose lowest bit says that a class's name is that of a constant.
const CLASS_IS_NAMED: u64 = 149;
/// In 3.2: how many words into the VM its array of shapes can be, and the size of a shape.
const SHAPES_REACH: u64 = 256;
const SHAPE_BYTES: u64 = 32;

#[derive(Clone, Copy)]
pub struct Classes<'a> {
    pub objects: Objects<'a>,
    /// The variable that points at the table of symbols.
    pub symbols: u64,
}

impl Classes<'_> {
    /// What goes before the name of a method of `owner`: `Parser#`, `Parser.`, or nothing if the
    /// class has no name. Ruby's own backtraces have that from 3.4.
    pub fn prefix(&self, owner: u64) -> Option<String> {
        let objects = self.objects;
        if !objects.is_class(owner) {
            return (owner == 0 || objects.type_of(owner)? == INCLUDED_MODULE).then(String::new);
        }
        let (class, separator) = match objects.layout.version {
            _ if !objects.is_singleton(owner) => (owner, '#'),
            ..=302 => (self.variable(owner, "__attached__")??, '.'),
            _ => (objects.word(owner, objects.layout.class_attached)?, '.'),
        };
        // Until the collector has updated every reference, one can lead to where an object was.
        if class != owner && objects.word(class, 8)? != owner {
            return None;
        }
        let name = match objects.layout.version {
            _ if !objects.is_class(class) => None,
            ..=302 => self.variable(class, "__classpath__")?,
            _ if objects.word(class, CLASS_IS_NAMED)? & 1 == 0 => None,
            _ => objects.pointer(class, RUBY_CLASS_PATH.into()),
        };
        name.map_or(Some(String::new()), |name| {
            Some(format!("{}{separator}", objects.string(name)?))
        })
    }

    /// The instance variable called `name`, if the class has it. `None` if that cannot be told.
    fn variable(&self, class: u64, name: &str) -> Option<Option<u64>> {
        let all = match self.objects.layout.version {
            301 => self.variables_in_table(class)?,
            _ => self.variables_by_shape(class)?,
        };
        let is_wanted =
            |id| symbols::name(self.objects, self.symbols, id).is_some_and(|it| it == name);
        Some(all.into_iter().find(|&(id, _)| is_wanted(id)).map(|(_, value)| value))
    }

    /// 3.1 has an `st_table`, whose entries are a hash, an ID and a value.
    fn variables_in_table(&self, class: u64) -> Option<Vec<(u64, u64)>> {
        let objects = self.objects;
        let table = objects.word(objects.word(class, 24)?, 8)?;
        if table == 0 {
            return Some(Vec::new());
        }
        let [.., start, end, entries] = objects.words::<7>(table)?;
        let entry = |index: u64| objects.words(entries.wrapping_add(index.wrapping_mul(24)));
        let all: Vec<_> = (start..end).take(MAX_VARIABLES).map(entry).collect::<Option<_>>()?;
        let live = all.into_iter().filter(|[hash, _, _]| *hash != u64::MAX);
        Some(live.map(|[_, id, value]| (id, value)).collect())
    }

    /// In 3.2 each shape adds one variable to its parent, and the values are in an array.
    fn variables_by_shape(&self, class: u64) -> Option<Vec<(u64, u64)>> {
        let (objects, shapes) = (self.objects, self.shapes()?);
        let shape = |id: u64| objects.words::<4>(shapes.wrapping_add(SHAPE_BYTES * id));
        let parent =
            |&[.., tail]: &[u64; 4]| shape(Some(tail >> 32).filter(|&it| it != 0xffff_ffff)?);
        let chain = successors(Some(shape(objects.word(class, 0)? >> 32)?), parent);
        let adding = chain.take(MAX_VARIABLES).filter(|&[.., tail]| tail as u8 == 1);
        let values = objects.word(class, RUBY_CLASS_VARIABLES.into())?;
        let value = |count: u64| objects.word(values, 8 * (count & 0xffff_ffff).checked_sub(1)?);
        adding.map(|[_, id, count, _]| Some((id, value(count)?))).collect()
    }

    /// The VM points at that array twice in a row, since the root is its first shape.
    fn shapes(&self) -> Option<u64> {
        let (objects, vm) = (self.objects, self.objects.word(self.objects.layout.vm, 0)?);
        (0..SHAPES_REACH).find_map(|index| {
            let [list, root] = objects.words(vm.wrapping_add(8 * index))?;
            let [_, id, _, tail] = objects.words(Some(list).filter(|&it| it == root)?)?;
            (id == 0 && tail as u8 == 0 && tail >> 32 == 0xffff_ffff).then_some(list)
        })
    }
}
