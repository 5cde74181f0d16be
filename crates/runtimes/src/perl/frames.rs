//! Naming the records that `walk.h` emits, as `caller` names its frames.

use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_profile::Kind;
use unspool_target::Memory;
use unspool_unwind::slots::ScriptFrame;
use unspool_unwind::{FunctionCache, Reason, Script, mix};

use super::place::{Entry, Group};
use super::statements::{self, Statement};
use crate::types::perl::*;

const MAX_NAME_BYTES: usize = 1 << 16;
/// In the byte after a key's characters. Without it they are Latin-1.
const KEY_IS_UTF8: u8 = 1;

/// What has been read from one process.
pub struct Namer {
    names: FunctionCache<Arc<str>>,
    statements: FunctionCache<Statement>,
    files: FunctionCache<Arc<str>>,
    eval: Arc<str>,
    main: Arc<str>,
}

impl Default for Namer {
    fn default() -> Self {
        Self {
            names: FunctionCache::default(),
            statements: FunctionCache::within(1 << 15, Statement::weight),
            files: FunctionCache::within(1 << 10, |_| 1),
            eval: "(eval)".into(),
            main: "<main>".into(),
        }
    }
}

impl Namer {
    /// The frames of `raw` by the loop that runs them, root first, and whether all have names.
    pub fn groups(
        &mut self,
        raw: &[ScriptFrame],
        layout: &PerlLayout,
        memory: &dyn Memory,
    ) -> (Vec<Group>, Result<(), Reason>) {
        let (mut groups, mut frames, mut result) = (Vec::<Group>::new(), Vec::new(), Ok(()));
        let (mut name, mut first_line) = (None, None);
        let mut records = raw.iter().map(|it| (it.flags & PERL_RECORD_MASK, it)).peekable();
        while let Some((kind, record)) = records.next() {
            let mut end_group = |entry, frames: &mut Vec<_>| {
                groups.push(Group { entry, saved_op: record.sp, frames: std::mem::take(frames) });
            };
            match kind {
                PERL_NAME => {
                    let read = || read_name(record, memory);
                    name = self.names.get_or_read(record.function, record.stamp, read).cloned();
                    first_line = (record.position != 0).then_some(record.position);
                }
                PERL_SUB => frames.push(match name.clone() {
                    Some(name) => self.script(name, first_line, record, layout, memory),
                    None => {
                        result = Err(Reason::ScriptGone);
                        Script::unknown(Kind::Perl)
                    }
                }),
                PERL_EVAL_BLOCK | PERL_EVAL_AROUND_CALL | PERL_EVAL_CODE => {
                    // A block is told from the others in its file by its caller's line.
                    let is_frame = |&(kind, _): &_| (PERL_SUB..=PERL_MAIN).contains(&kind);
                    let caller = records.clone().find(is_frame).filter(|_| kind != PERL_EVAL_CODE);
                    let first_line = caller.and_then(|(_, it)| self.place(it, layout, memory).1);
                    let script = self.script(self.eval.clone(), first_line, record, layout, memory);
                    let is_of_c = kind == PERL_EVAL_AROUND_CALL
                        && frames.is_empty()
                        && records.peek().is_none_or(|&(next, _)| next != PERL_ENTERED_BLOCK);
                    match groups.last_mut() {
                        Some(callee) if is_of_c => callee.frames.push(script),
                        // The call that it is for has not begun, or has ended.
                        None if is_of_c => {}
                        _ => frames.push(script),
                    }
                }
                PERL_MAIN => {
                    frames.push(self.script(self.main.clone(), None, record, layout, memory));
                    end_group(Entry::Main, &mut frames);
                }
                PERL_ENTERED_SUB => end_group(Entry::Sub, &mut frames),
                PERL_ENTERED_EVAL => end_group(Entry::Eval, &mut frames),
                _ => end_group(Entry::Block, &mut frames),
            }
        }
        if !frames.is_empty() {
            groups.push(Group { entry: Entry::Unknown, saved_op: 0, frames });
        }
        groups.reverse();
        (groups, result)
    }

    fn script(
        &mut self,
        function: Arc<str>,
        first_line: Option<u32>,
        record: &ScriptFrame,
        layout: &PerlLayout,
        memory: &dyn Memory,
    ) -> Script {
        let (file, line) = self.place(record, layout, memory);
        let first_line = first_line.filter(|_| file.is_some());
        Script { kind: Kind::Perl, function, file, line, first_line }
    }

    /// A frame's file and line. It has neither if its statement has been freed.
    fn place(
        &mut self,
        record: &ScriptFrame,
        layout: &PerlLayout,
        memory: &dyn Memory,
    ) -> (Option<Arc<str>>, Option<u32>) {
        let &ScriptFrame { function: address, stamp, flags, .. } = record;
        let is_running = flags & PERL_AT_OP != 0;
        let (file, line) = if address == 0 {
            (None, None)
        } else if flags & PERL_BY_FILE != 0 {
            let read = || statements::file((address, stamp), is_running, layout, memory);
            (self.files.get_or_read(0, stamp, read).cloned(), None)
        } else {
            let read = || Statement::read(address, stamp, layout, memory);
            let statement = self.statements.get_or_read(address, stamp, read);
            let line = statement.and_then(|it| it.line(record.sp, is_running));
            (statement.map(|it| it.file.clone()), line)
        };
        let line = line.or(Some(record.position)).filter(|&line| line != 0 && file.is_some());
        (file, line)
    }
}

/// While an exception pops contexts, the current statement stays that of the sub that threw it.
/// `walk.h` can tell that for a sub or a block, and not for a string, a file or the main program.
pub fn forget_unchecked_place(raw: &mut [ScriptFrame]) {
    let unchecked = [PERL_EVAL_CODE, PERL_MAIN].map(|kind| kind | PERL_AT_OP);
    let is_unchecked = |it: &&mut ScriptFrame| unchecked.contains(&(it.flags & !PERL_BY_FILE));
    raw.iter_mut().filter(is_unchecked).for_each(|leaf| leaf.function = 0);
}

/// The name in `record`, if its keys still have the stamp that `perl_emit_name` gave them.
fn read_name(record: &ScriptFrame, memory: &dyn Memory) -> Option<Arc<str>> {
    let key = |address, missing: &str| match address {
        0 => Some((0, missing.to_owned())),
        _ => read_key(address, memory),
    };
    let ((name_head, name), (package_head, package)) =
        (key(record.function, "(unknown)")?, key(record.sp, "__ANON__")?);
    (mix(mix(record.flags.into(), name_head), package_head) == record.stamp).then_some(())?;
    let is_bare = record.flags & PERL_LEXICAL != 0 || record.function == 0;
    Some(if is_bare { name } else { format!("{package}::{name}") }.into())
}

/// A hash key: the word that has its hash and its length, and its text.
fn read_key(address: u64, memory: &dyn Memory) -> Option<(u64, String)> {
    let head = memory.read_u64(ProcessAddress(address))?;
    let length = Some((head >> 32) as usize).filter(|&length| length <= MAX_NAME_BYTES)?;
    let mut bytes = vec![0; 8 + length + 2];
    memory.read(ProcessAddress(address), &mut bytes)?;
    let [text @ .., 0, flags] = bytes.strip_prefix(&head.to_le_bytes())? else { return None };
    let text = match flags & KEY_IS_UTF8 {
        0 => text.iter().copied().map(char::from).collect(),
        _ => String::from_utf8_lossy(text).into_owned(),
    };
    Some((head, text))
}
