//! The names of functions.

use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_target::Memory;
use unspool_unwind::mix;

use super::strings::Text;
use crate::types::php::{PhpLayout, ZEND_INTERNAL_FUNCTION};

const OPLINE_BYTES: u64 = 32;

/// The addresses of the strings that name a function. Each is zero if it has none.
#[derive(Clone, Copy, Default)]
pub struct Identity {
    pub name: u64,
    pub class: u64,
    pub file: u64,
    pub first_line: u32,
}

/// What those strings say.
#[derive(Clone)]
pub struct Function {
    /// As `Class->method` or `Class::method`. None for the top level of a file.
    pub name: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub first_line: u32,
    /// The same as `php_read_function` in `frames.h` gives.
    pub stamp: u64,
    /// Whether its file, or else its name, outlasts the request.
    is_permanent: bool,
}

/// An opline's line, and its opcode and `extended_value` as a script frame's `detail` has them.
pub type Position = (u32, u16);

impl Function {
    pub fn named(identity: Identity, has_this: bool, memory: &dyn Memory) -> Option<Self> {
        let Identity { name, class, file, first_line } = identity;
        let read =
            |address| if address == 0 { Some(None) } else { Text::read(address, memory).map(Some) };
        let (name, class, file) = (read(name)?, read(class)?, read(file)?);
        let texts = [&name, &class, &file].into_iter().flatten();
        let separator = if has_this { "->" } else { "::" };
        let class_name = class.as_ref().map(|it| it.shown() + separator).unwrap_or_default();
        Some(Self {
            stamp: texts.fold(mix(0, first_line.into()), |stamp, text| text.stamp(stamp)),
            is_permanent: file.as_ref().or(name.as_ref()).is_some_and(Text::is_permanent),
            name: name.map(|name| (class_name + &name.shown()).into()),
            file: file.map(|file| file.shown().into()),
            first_line,
        })
    }

    /// The function at `address`, and where `opline` is in it, if it is one that is never freed.
    ///
    /// A worker of php-fpm has no page of OPcache's shared memory until it touches it, and the
    /// kernel's walker cannot read such a page. Reading it here brings it in for the next sample.
    pub fn lasting(
        layout: &PhpLayout,
        (address, opline): (u64, u64),
        has_this: bool,
        memory: &dyn Memory,
    ) -> Option<(Self, Position)> {
        let word = |base: u64, offset: u64| memory.read_u64(ProcessAddress(base).plus(offset));
        let name = word(address, 8)?;
        let class = match word(address, 16)? {
            scope @ 1.. if name != 0 => word(scope, 8)?,
            _ => 0,
        };
        let (mut identity, mut position) =
            (Identity { name, class, ..Identity::default() }, (0, 0));
        if word(address, 0)? as u8 != ZEND_INTERNAL_FUNCTION {
            let source = |offset: u64| word(address, layout.function_opcodes.wrapping_add(offset));
            let count = (source(8u64.wrapping_neg())? >> layout.function_count_shift) as u32;
            // The function can be a copy that has been freed, but no other has the same oplines.
            let offset = opline.wrapping_sub(source(0)?);
            if offset % OPLINE_BYTES != 0 || offset / OPLINE_BYTES >= count.into() {
                return None;
            }
            (identity.file, identity.first_line) = (source(64)?, source(72)? as u32);
            let (extended, rest) = (u8::try_from(word(opline, 16)? >> 32), word(opline, 24)?);
            let detail = extended.map_or(0, |it| u16::from_le_bytes([it, (rest >> 32) as u8]));
            position = (rest as u32, detail);
        }
        Some((Self::named(identity, has_this, memory).filter(|it| it.is_permanent)?, position))
    }
}
