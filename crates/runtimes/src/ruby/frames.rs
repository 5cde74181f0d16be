//! The frames of a fiber that is not running, read as `walk.h` reads those of one that is.

use unspool_unwind::Reason;
use unspool_unwind::slots::ScriptFrame;
use zerocopy::FromZeros;

use super::iseq::Body;
use super::objects::Objects;
use super::threads::Context;
use crate::types::ruby::{
    RUBY_CREF, RUBY_ENVIRONMENT_LOCAL, RUBY_IN_C, RUBY_MAGIC_CFUNC, RUBY_MAGIC_DUMMY,
    RUBY_MAGIC_IFUNC, RUBY_MAGIC_MASK, RUBY_MAGIC_TOP, RUBY_MAX_ENVIRONMENTS, RUBY_METHOD_ENTRY,
    RUBY_SVAR,
};

const MAX_FRAMES: usize = 1 << 20;

impl Objects<'_> {
    /// Its frames, leaf first, and why any are missing.
    pub fn frames(&self, context: &Context) -> (Vec<ScriptFrame>, Result<(), Reason>) {
        let mut frames = Vec::new();
        for address in (context.top..context.stack.end).step_by(self.layout.frame_bytes as usize) {
            match self.frame(address) {
                _ if frames.len() == MAX_FRAMES => return (frames, Err(Reason::TooDeep)),
                Some(frame) => frames.extend(frame),
                None => return (frames, Err(Reason::BadScriptFrame)),
            }
        }
        (frames, Ok(()))
    }

    /// The control frame at `address`, unless backtraces leave it out. `None` if it is damaged.
    fn frame(&self, address: u64) -> Option<Option<ScriptFrame>> {
        let [pc, _, iseq, _, environment] = self.words(address)?;
        let magic = self.word(environment, 0)? as u32 & RUBY_MAGIC_MASK;
        if let (RUBY_MAGIC_IFUNC | RUBY_MAGIC_DUMMY, _) | (RUBY_MAGIC_TOP, 0) = (magic, pc) {
            return Some(None);
        }
        let (definition, owner) = self.method(environment)?;
        let frame = ScriptFrame { sp: owner, ..ScriptFrame::new_zeroed() };
        if magic == RUBY_MAGIC_CFUNC {
            let (function, stamp) = (self.word(definition, 32)?, self.stamp_class(owner));
            return Some(Some(ScriptFrame { function, stamp, flags: RUBY_IN_C, ..frame }));
        }
        let body = Body::of(*self, iseq)?;
        let position = (pc.wrapping_sub(body.bytecode()) / 8).try_into().ok()?;
        let stamp = body.stamp(owner)?;
        Some(Some(ScriptFrame { function: iseq, stamp, position, ..frame }))
    }

    /// The definition and the owner of the method that `environment` is in, or zeros.
    fn method(&self, mut environment: u64) -> Option<(u64, u64)> {
        for _ in 0..RUBY_MAX_ENVIRONMENTS {
            let [mut entry, enclosing, flags] = self.words(environment.wrapping_sub(16))?;
            if entry != 0 && self.type_of(entry)? == RUBY_SVAR {
                entry = self.word(entry, 8)?;
            }
            match if entry == 0 { RUBY_CREF } else { self.type_of(entry)? } {
                RUBY_METHOD_ENTRY => return self.word(entry, 16).zip(self.word(entry, 32)),
                RUBY_CREF if flags as u32 & RUBY_ENVIRONMENT_LOCAL != 0 => return Some((0, 0)),
                RUBY_CREF => environment = enclosing & !3,
                _ => return None,
            }
        }
        None
    }
}
