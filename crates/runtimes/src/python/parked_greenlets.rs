//! The greenlets that have switched away. Nothing lists them, so the garbage collector's lists of
//! all containers are searched.

use std::iter::successors;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_target::Memory;
use unspool_unwind::{FunctionCache, Stack};

use super::code::Code;
use super::layout::Layout;
use super::objects::Objects;
use crate::{Locals, Parked, Process, Scheduler};

const MAX_OBJECTS: usize = 1 << 26;
/// How many words into an interpreter's state the lists' heads can be.
const HEADS_REACH: u64 = 1536;
/// `PyGC_Head`, which comes before each such object. The low bits of its two links are flags.
const LINKS_BYTES: u64 = 16;
/// How many words into a greenlet, or into its C++ part, its innermost frame can be.
const FRAME_REACH: u64 = 24;

pub struct Greenlets {
    pub layout: Layout,
    pub codes: FunctionCache<Code>,
}

impl Greenlets {
    /// Only a greenlet that has switched away keeps a frame object. Its place changes between
    /// releases. From greenlet 2, it is behind the last field.
    fn frames(objects: Objects<'_>, greenlet: u64) -> Option<Vec<u64>> {
        let base = objects.base_called(objects.class(greenlet)?, "greenlet.greenlet")?;
        let words = objects.size(base)? / 8;
        let (holder, reach) = match words {
            ..=8 => (objects.word(greenlet, 8 * words.checked_sub(1)?)?, FRAME_REACH),
            _ => (greenlet, words.min(FRAME_REACH)),
        };
        let mut fields = (0..reach).map_while(|index| objects.word(holder, 8 * index));
        let frame = fields.find(|&it| objects.type_name(it).is_some_and(|name| name == "frame"))?;
        Some(objects.callers(if objects.layout.minor_version >= 11 {
            objects.field(frame, 8)?
        } else {
            frame
        }))
    }
}

impl Scheduler for Greenlets {
    fn list(&mut self, memory: &dyn Memory) -> Vec<u64> {
        let objects = Objects { layout: &self.layout, memory };
        let next = |node: u64| {
            let next = objects.word(node, 0)? & !3;
            (objects.word(next, 8)? & !3 == node).then_some(next)
        };
        let heads = objects
            .interpreters()
            .flat_map(|it| (0..HEADS_REACH).map(move |index| it.wrapping_add(8 * index)));
        let ring =
            |head| successors(next(head), |&node| next(node)).take_while(move |&node| node != head);
        let (mut is_greenlet, mut seen) = (FxHashMap::default(), FxHashSet::default());
        let all = heads.flat_map(ring).take(MAX_OBJECTS).map(|node| node.wrapping_add(LINKS_BYTES));
        let greenlets = all.filter(|&object| {
            let class = objects.word(object, self.layout.object_header - 8).unwrap_or(0);
            let derives = || objects.base_called(class, "greenlet.greenlet").is_some();
            *is_greenlet.entry(class).or_insert_with(derives) && seen.insert(object)
        });
        greenlets.collect()
    }

    fn read(
        &mut self,
        greenlet: u64,
        _: &mut Process,
        memory: &dyn Memory,
        _: u64,
    ) -> Option<(Parked, Stack)> {
        let objects = Objects { layout: &self.layout, memory };
        let stack = objects.stack(&Self::frames(objects, greenlet)?, &mut self.codes);
        let name = objects.attribute(greenlet, "name").and_then(|name| objects.text(name));
        Some((
            Parked { kind: "greenlet", id: greenlet, name, state: Some("suspended".into()) },
            stack,
        ))
    }

    fn locals(&mut self, greenlet: u64, memory: &dyn Memory) -> Locals {
        let objects = Objects { layout: &self.layout, memory };
        objects.locals(&Self::frames(objects, greenlet).unwrap_or_default(), &mut self.codes)
    }
}
