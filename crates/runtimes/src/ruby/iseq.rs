//! Reading an iseq: the bytecode of a method, a block, or the body of a class or a file.

use std::iter::successors;

use unspool_profile::Kind;
use unspool_unwind::slots::ScriptFrame;
use unspool_unwind::{Script, mix};

use super::classes::Classes;
use super::lines::{ENTRY_BYTES, Lines};
use super::objects::Objects;
use crate::types::ruby::{
    RUBY_BODY_FIRST_LINE, RUBY_BODY_LABEL, RUBY_BODY_PATH, RUBY_BODY_STAMPED, RUBY_ISEQ,
    RUBY_ISEQ_ENSURE, RUBY_ISEQ_EVAL, RUBY_ISEQ_RESCUE, RUBY_MAX_ENVIRONMENTS,
};

/// The most words of bytecode in one iseq, which is enough for about a million lines.
const MAX_BYTECODE: u32 = 1 << 24;

/// What an iseq says about its source.
#[derive(PartialEq)]
pub struct Iseq {
    /// Its line is the first.
    pub script: Script,
    /// How many words of bytecode it has.
    pub size: u32,
    pub lines: Lines,
    /// Whether it is a `rescue` or an `ensure` clause, whose caller is what it is written in.
    pub is_clause: bool,
}

/// The start of an `rb_iseq_constant_body`, which the collector does not move.
pub struct Body<'a> {
    objects: Objects<'a>,
    address: u64,
    words: [u64; RUBY_BODY_STAMPED as usize / 8],
}

impl<'a> Body<'a> {
    pub fn of(objects: Objects<'a>, iseq: u64) -> Option<Self> {
        let address =
            objects.word(iseq, 16).filter(|_| objects.type_of(iseq) == Some(RUBY_ISEQ))?;
        Some(Self { objects, address, words: objects.words(address)? })
    }

    /// The address of its bytecode.
    pub fn bytecode(&self) -> u64 {
        self.words[1]
    }

    /// The same as `ruby_describe_iseq` in `walk.h`.
    pub fn stamp(&self, owner: u64) -> Option<u64> {
        let objects = self.objects;
        let location = self.words[RUBY_BODY_FIRST_LINE as usize / 8..].iter().copied();
        let parent = self.parent().filter(|_| self.sort() == RUBY_ISEQ_EVAL);
        let label = match parent {
            Some(parent) => Self::of(objects, parent)?.field(RUBY_BODY_LABEL),
            None => self.field(RUBY_BODY_LABEL),
        };
        let path = objects.stamp_string(objects.path(self.field(RUBY_BODY_PATH)))?;
        let rest = [objects.stamp_string(label)?, path, objects.stamp_class(owner)];
        Some(location.chain(parent).chain(rest).fold(mix(self.words[0], self.words[1]), mix))
    }

    fn field(&self, offset: u32) -> u64 {
        self.words[offset as usize / 8]
    }

    fn sort(&self) -> u32 {
        self.words[0] as u32
    }

    fn parent(&self) -> Option<u64> {
        let offset = Some(self.objects.layout.body_parent).filter(|&offset| offset != 0)?;
        self.objects.pointer(self.address, offset)
    }

    /// From 3.4, a backtrace gives a clause or an `eval` the label of the code around it.
    fn label(self) -> Option<String> {
        let objects = self.objects;
        let outer = |body: &Self| {
            let parent = body
                .parent()
                .filter(|_| (RUBY_ISEQ_RESCUE..=RUBY_ISEQ_EVAL).contains(&body.sort()));
            Self::of(objects, parent?)
        };
        let named = successors(Some(self), outer).take(RUBY_MAX_ENVIRONMENTS as usize).last()?;
        objects.string(named.field(RUBY_BODY_LABEL))
    }

    fn lines(&self, size: u32) -> Option<Lines> {
        let objects = self.objects;
        let offset = if objects.layout.version == 301 { 120 } else { 112 };
        let [entries, _, count, table] = objects.words(self.address.wrapping_add(offset))?;
        let count = Some(count as u32).filter(|&count| count <= MAX_BYTECODE)?;
        let entries = objects.bytes(entries, ENTRY_BYTES * u64::from(count))?;
        let table = objects.bytes(table, if count > 1 { Lines::table_bytes(size) } else { 0 })?;
        Lines::new(&entries, &table, size)
    }
}

impl Iseq {
    /// The iseq of `raw`, if it is still the one that had its stamp.
    pub fn read(classes: Classes<'_>, raw: &ScriptFrame) -> Option<Self> {
        let objects = classes.objects;
        let body =
            Body::of(objects, raw.function).filter(|it| it.stamp(raw.sp) == Some(raw.stamp))?;
        let size = Some((body.words[0] >> 32) as u32).filter(|&size| size <= MAX_BYTECODE)?;
        // In 3.1 the first line is a Ruby integer.
        let first_line =
            body.field(RUBY_BODY_FIRST_LINE) >> u8::from(objects.layout.version == 301);
        let first_line = u32::try_from(first_line as i32).ok().filter(|&line| line != 0);
        let file = Some(objects.string(objects.path(body.field(RUBY_BODY_PATH)))?.into());
        let is_clause = matches!(body.sort(), RUBY_ISEQ_RESCUE | RUBY_ISEQ_ENSURE);
        let lines = body.lines(size)?;
        let function = qualified(&body.label()?, &classes.prefix(raw.sp)?).into();
        let script = Script { kind: Kind::Ruby, function, file, line: first_line, first_line };
        Some(Self { script, size, lines, is_clause })
    }
}

/// Puts `prefix` before the method's name in a label such as `block in parse`. A label can also end
/// in something that is no method, such as `<class:Parser>`.
fn qualified(label: &str, prefix: &str) -> String {
    let (nesting, base) = label.split_at(label.rfind(" in ").map_or(0, |at| at + 4));
    let is_body = base.strip_prefix('<').is_some_and(|rest| rest.starts_with(char::is_alphabetic));
    let prefix = if is_body || base == "singleton class" { "" } else { prefix };
    format!("{nesting}{prefix}{base}")
}
