//! The coroutines that have yielded. LuaJIT keeps no list of them, so its list of all objects is
//! searched.

use std::iter::successors;

use rustc_hash::FxHashSet;
use unspool_target::Memory;
use unspool_unwind::slots::ScriptFrame;
use unspool_unwind::{End, Reason, Stack};
use zerocopy::FromZeros;

use super::shared::Heap;
use super::{Call, LuaJit, proto};
use crate::types::luajit::{
    LUA_C_FUNCTION, LUA_FUNCTION, LUA_NO_POSITION, LUA_TYPE_FUNCTION, LUA_TYPE_THREAD,
};
use crate::{Parked, Process, Scheduler};

/// Limits for lists that are damaged.
const MAX_OBJECTS: usize = 1 << 26;
const MAX_FRAMES: usize = 1 << 16;
/// How far into `global_State` the list's head can lie.
const ROOT_REACH: u64 = 256;
/// The types of the objects on that list, from `LJ_TUPVAL` to `LJ_TUDATA`.
const LISTED_TYPES: std::ops::RangeInclusive<u8> = 5..=12;
const LUA_YIELD: u8 = 1;
/// The low bits of a frame's link, as in `frames.h`.
const LINK_CONTINUATION: u64 = 2;
const LINK_VARARG: u64 = 3;

/// Those of one VM.
pub struct Coroutines {
    pub lua: LuaJit,
    /// Its `global_State`.
    pub global: u64,
}

impl Coroutines {
    /// The calls on a thread's stack, leaf first, and whether those are all.
    fn frames(heap: Heap<'_>, thread: u64) -> Option<(Vec<ScriptFrame>, bool)> {
        let (layout, header) = (heap.layout, u64::from(heap.layout.header_size));
        let bottom = heap.reference(thread, layout.thread.stack)?.wrapping_add(header);
        let link = |base| Some(heap.word(base, -8)? >> ((64 - 8 * layout.reference_size) % 64));
        let (mut base, mut pc, mut frames) =
            (heap.reference(thread, layout.thread.base)?, 0, vec![]);
        let mut step = || {
            let function = heap.reference(base, -(header as i64))? & ((1 << 47) - 1);
            heap.type_of(function).filter(|&it| it == LUA_TYPE_FUNCTION)?;
            let mut frame = ScriptFrame { flags: LUA_C_FUNCTION, ..ScriptFrame::new_zeroed() };
            // The byte after its type is zero for a Lua function.
            if heap.word(function, layout.reference_size)? >> 16 & 0xff == 0 {
                let code = heap.reference(function, layout.function_pc)?;
                frame.function = code.wrapping_sub(layout.proto.size.into());
                (frame.flags, frame.stamp) = (LUA_FUNCTION, proto::stamp(heap, frame.function)?);
                let next = u64::checked_sub(pc, code).and_then(|it| u32::try_from(it / 4).ok());
                frame.position = next.map_or(LUA_NO_POSITION, |next| next.saturating_sub(1));
            }
            let own = link(base)?;
            frames.extend((own & 7 != LINK_VARARG).then_some(frame));
            let distance = match own & 3 {
                0 => header + (heap.word(own, -4)? >> 8 & 0xff) * 8,
                _ => own & !7,
            };
            pc = match own & 7 {
                0 | 4 => own,
                LINK_CONTINUATION => link(base.wrapping_sub(header))?,
                _ => pc,
            };
            base = base.checked_sub(distance).filter(|&below| below >= bottom && below < base)?;
            Some(base == bottom)
        };
        let is_whole = (0..MAX_FRAMES).map_while(|_| step()).any(|is_last| is_last);
        Some((frames, is_whole))
    }
}

impl Scheduler for Coroutines {
    fn list(&mut self, memory: &dyn Memory) -> Vec<u64> {
        let heap = Heap { layout: &self.lua.vm.layout, memory };
        let object = |at, offset: u64| {
            let object = heap.reference(at, offset as i64)?;
            Some((object, heap.type_of(object).filter(|it| LISTED_TYPES.contains(it))?))
        };
        let is_own = |&(thread, kind): &(u64, u8)| {
            kind == LUA_TYPE_THREAD
                && heap.reference(thread, heap.layout.thread.global) == Some(self.global)
        };
        // The head is the first field that leads to a thread. Every list ends with the main one.
        let offsets = (0..ROOT_REACH).step_by(heap.layout.reference_size as usize);
        let mut lists = offsets.map(|offset| {
            let all = successors(object(self.global, offset), |&(last, _)| object(last, 0));
            let (threads, mut seen) = (all.take(MAX_OBJECTS).filter(is_own), FxHashSet::default());
            threads.map(|(thread, _)| thread).take_while(|&it| seen.insert(it)).collect::<Vec<_>>()
        });
        lists.find(|threads| !threads.is_empty()).unwrap_or_default()
    }

    fn read(
        &mut self,
        thread: u64,
        _: &mut Process,
        memory: &dyn Memory,
        _: u64,
    ) -> Option<(Parked, Stack)> {
        let heap = Heap { layout: &self.lua.vm.layout, memory };
        let status = (heap.word(thread, heap.layout.reference_size)? >> 24) as u8;
        let (raw, is_whole) = (status == LUA_YIELD).then(|| Self::frames(heap, thread))??;
        let calls = self.lua.calls(&raw, (0, None), memory);
        let is_whole = is_whole && !calls.iter().any(|(call, _)| matches!(call, Call::Gone));
        let end = if is_whole { End::Complete } else { End::Incomplete(Reason::BadScriptFrame) };
        let named = |(index, (call, _)): (usize, &(Call, u64))| {
            call.script(calls.get(index + 1).map(|(caller, _)| caller))
        };
        let stack = Stack::of_scripts(calls.iter().enumerate().filter_map(named), end);
        Some((
            Parked { kind: "coroutine", id: thread, name: None, state: Some("suspended".into()) },
            stack,
        ))
    }
}
