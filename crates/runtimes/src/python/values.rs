//! A frame's variables and an exception's message, as text. No code is run to make that.

use unspool_profile::text::{MAX_CHARACTERS, Variable, quoted};

use super::objects::{Objects, flag};
use crate::Exception;

/// How many members of a container are shown, and how many containers deep.
const MAX_MEMBERS: u64 = 8;
const MAX_DEPTH: u32 = 2;
const MAX_VARIABLES: u64 = 256;
/// `CO_FAST_CELL` and `CO_FAST_FREE`: the slot holds a cell, which holds the value.
const IN_CELL: u8 = 0x40 | 0x80;
/// `CO_VARARGS` and `CO_VARKEYWORDS`.
const STAR_ARGUMENTS: u32 = 4 | 8;

impl Objects<'_> {
    /// Those of a frame's variables that have a value.
    pub fn variables(&self, frame: u64) -> Vec<Variable> {
        let arguments = self.code_of(frame).and_then(|code| self.argument_count(code)).unwrap_or(0);
        let variable = |(index, name, object)| Variable {
            name,
            value: self.shown(object, 0),
            is_argument: index < arguments,
        };
        self.slots(frame).unwrap_or_default().into_iter().map(variable).collect()
    }

    /// The object in a frame's variable.
    pub fn local(&self, frame: u64, name: &str) -> Option<u64> {
        self.slots(frame)?.into_iter().find(|(_, own, _)| own == name).map(|(.., object)| object)
    }

    /// `object`, if it is an exception. Its message is made of its arguments, as `str` does.
    pub fn exception(&self, object: u64) -> Option<Exception> {
        let class = self.has_flag(object, flag::EXCEPTION).then(|| self.type_name(object))??;
        let arguments = self.pointer(object, 8)?;
        let message = match self.members(arguments, 2)?[..] {
            [] => None,
            [only] => self.text(only).or_else(|| Some(self.shown(only, 0))),
            _ => Some(self.shown(arguments, 0)),
        };
        Some(Exception { class, message })
    }

    /// The index, the name and the object of each variable that is bound.
    pub fn slots(&self, frame: u64) -> Option<Vec<(usize, String, u64)>> {
        let (code, name) = (self.code_of(frame)?, self.layout.code_name);
        let tuple =
            |before_name: u64| self.members(self.word(code, name - before_name)?, MAX_VARIABLES);
        let (names, kinds) = if self.layout.minor_version >= 11 {
            (tuple(24)?, self.bytes(self.word(code, name - 16)?, MAX_VARIABLES)?)
        } else {
            // The plain variables come first, then those in cells, and then the free ones.
            let (plain, others) = (tuple(40)?, [tuple(24)?, tuple(32)?].concat());
            let kinds = [vec![0; plain.len()], vec![IN_CELL; others.len()]].concat();
            ([plain, others].concat(), kinds)
        };
        let slot = |(index, (&name, kind)): (usize, (&u64, u8))| {
            // From 3.14, the low bits say how the reference is counted.
            let mut object = self.word(self.slots_of(frame), 8 * index as u64)? & !3;
            if kind & IN_CELL != 0 && self.type_name(object)? == "cell" {
                object = self.field(object, 0)?;
            }
            Some((index, self.text(name)?, object)).filter(|_| object != 0)
        };
        Some(names.iter().zip(kinds).enumerate().filter_map(slot).collect())
    }

    fn argument_count(&self, code: u64) -> Option<usize> {
        let number = |offset| Some(self.field(code, offset)? as u32);
        let (flags, first) = if self.layout.minor_version <= 10 {
            (20, 0)
        } else if self.layout.minor_version == 11 {
            (32, 40)
        } else {
            (32, 36)
        };
        let starred = (number(flags)? & STAR_ARGUMENTS).count_ones();
        Some(number(first)?.saturating_add(number(first + 8)?).saturating_add(starred) as usize)
    }

    fn shown(&self, object: u64, depth: u32) -> String {
        let Some(class) = self.type_name(object) else { return "<unreadable>".into() };
        self.simple(object, &class, depth).unwrap_or_else(|| format!("<{class} at {object:#x}>"))
    }

    /// Only the built-in types themselves, since a subclass can stand for something else.
    fn simple(&self, object: u64, class: &str, depth: u32) -> Option<String> {
        let (open, close) = match class {
            "NoneType" => return Some("None".into()),
            "bool" => {
                return Some(if self.integer(object)? == 0 { "False" } else { "True" }.into());
            }
            "int" => return Some(self.integer(object)?.to_string()),
            "float" => return Some(format!("{:?}", f64::from_bits(self.field(object, 0)?))),
            "str" => return Some(quoted(&self.text(object)?)),
            "bytes" => {
                let rest = if self.length(object)? > MAX_CHARACTERS as u64 { "..." } else { "" };
                return Some(format!(
                    "b\"{}\"{rest}",
                    self.bytes(object, MAX_CHARACTERS as u64)?.escape_ascii()
                ));
            }
            "list" => ("[", "]"),
            "tuple" => ("(", ")"),
            "dict" | "set" => ("{", "}"),
            _ => return None,
        };
        let limit = if depth < MAX_DEPTH { MAX_MEMBERS } else { 0 };
        let shown = |object| self.shown(object, depth + 1);
        let mut members: Vec<_> = match class {
            "dict" => self
                .items(object, limit)?
                .into_iter()
                .map(|(key, value)| format!("{}: {}", shown(key), shown(value)))
                .collect(),
            _ => self.members(object, limit)?.into_iter().map(shown).collect(),
        };
        let length = self.field(object, if class == "set" { 8 } else { 0 })?;
        members.extend((length > members.len() as u64).then(|| "...".to_owned()));
        Some(match (class, length) {
            ("set", 0) => "set()".into(),
            ("tuple", 1) => format!("({},)", members.join("")),
            _ => format!("{open}{}{close}", members.join(", ")),
        })
    }
}
