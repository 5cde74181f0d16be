//! Names the frames that `walk.h` has found, and puts them in the place of the native ones.

use rustc_hash::FxHashMap;
use unspool_binary::{Arch, ElfAddress};
use unspool_profile::Kind;
use unspool_target::{Memory, PageCache};
use unspool_unwind::infer::{Interrupted, ReturnAddress};
use unspool_unwind::slots::ScriptFrame;
use unspool_unwind::{Frame, FunctionCache, Reason, Script};

use super::bytes::Reads;
use super::code::{Compiled, Reader};
use super::layout::Layout;
use super::method::Methods;
use super::pdb_files::PdbFiles;
use crate::types::dotnet::{
    DOTNET_IS_COLLECTIBLE, DOTNET_IS_HANDLER, DOTNET_IS_IN_CALL, DOTNET_IS_LATE, DOTNET_JIT,
    DOTNET_KIND, DOTNET_LIKELY_STUB, DOTNET_READY_TO_RUN,
};
use crate::{Placement, Sampled, Walk};

/// About how much memory the compiled methods of one process take.
const CACHE_BYTES: usize = 8 << 20;
const MAX_SIGHTINGS: usize = 1 << 14;
const STUB_INSTRUCTIONS: usize = 100;

pub struct Frames {
    layout: Layout,
    methods: Methods,
    compiled: FunctionCache<Compiled>,
    /// For code that can be freed, the last stamp at each address, and a time by which it was there.
    sightings: FxHashMap<u64, (u64, u64)>,
    /// Whether the code at an address is a stub.
    stubs: FunctionCache<bool>,
    stub: Script,
}

/// A frame of .NET's, with its name.
struct Call {
    /// That of its native frame.
    index: usize,
    script: Script,
    /// The same for all functions of one compilation of a method.
    code: (u64, u32),
    frame_pointer: u32,
    is_handler: bool,
}

impl Frames {
    pub fn new(layout: Layout, pdb_files: PdbFiles) -> Self {
        Self {
            layout,
            methods: Methods::new(pdb_files),
            compiled: FunctionCache::within(CACHE_BYTES, Compiled::bytes),
            sightings: FxHashMap::default(),
            stubs: FunctionCache::default(),
            stub: Script { function: "[stub]".into(), ..Script::unknown(Kind::Jit) },
        }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn resolve(
        &mut self,
        walk: Walk<'_>,
        fresh: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        let (memory, mut result) = (PageCache::new(fresh), Ok(()));
        let mut calls = Vec::with_capacity(walk.raw.len());
        for raw in walk.raw {
            let (index, kind) = (raw.sp as u32 as usize, raw.flags & DOTNET_KIND);
            let Some(&frame) = walk.native.get(index) else { break };
            if kind == DOTNET_LIKELY_STUB && !self.is_stub(raw.function, &memory) {
                result = result.and(out.cut(index + 1, Reason::NoUnwindInfo));
                break;
            }
            let is_proven =
                raw.flags & DOTNET_IS_COLLECTIBLE == 0 || self.was_there(raw, walk.thread);
            let named = match kind {
                _ if !is_proven => Err(Reason::ScriptGone),
                DOTNET_JIT | DOTNET_READY_TO_RUN => self.name(raw, frame, fresh, &memory),
                _ => Ok(Call::new(raw, self.stub.clone())),
            };
            let failure = named.as_ref().err().copied();
            calls.push(named.unwrap_or_else(|_| Call::new(raw, Script::unknown(Kind::Dotnet))));
            let Some(reason) = failure else { continue };
            result = result.and(Err(reason));
            // It may have been unwound by the tables of other code, or of another file.
            if !is_proven || (kind, reason) == (DOTNET_READY_TO_RUN, Reason::MissingFile) {
                result = result.and(out.cut(index + 1, reason));
                break;
            }
        }
        let cause = result.err().or(walk.end.reason()).unwrap_or(Reason::BadScriptFrame);
        result.and(place(calls, cause, out))
    }

    /// Whether the code of `raw` was there at the time of the sample. A walk that was finished
    /// later cannot show that by itself.
    fn was_there(&mut self, raw: &ScriptFrame, thread: Sampled) -> bool {
        let is_late = raw.flags & DOTNET_IS_LATE != 0;
        if let Some(&(stamp, since)) = self.sightings.get(&raw.function)
            && stamp == raw.stamp
        {
            return !is_late || since <= thread.time;
        }
        if self.sightings.len() >= MAX_SIGHTINGS {
            self.sightings.clear();
        }
        let since = if is_late { (thread.now)() } else { thread.time };
        self.sightings.insert(raw.function, (raw.stamp, since));
        !is_late
    }

    /// Whether the code at `address` passes its call on, or returns, without having made a frame.
    fn is_stub(&mut self, address: u64, memory: &dyn Memory) -> bool {
        let arch = self.layout.arch;
        let judge = || {
            memory.u8_at(address)?;
            let (budget, has_tail_calls) = (STUB_INSTRUCTIONS, true);
            let code = Interrupted { arch, address, budget, has_tail_calls, prologue_end: 0 };
            let untouched = match arch {
                Arch::X86_64 => ReturnAddress::OnStack(0),
                Arch::Arm64 => ReturnAddress::InRegister(arch.return_address()),
            };
            Some(
                code.return_address(&mut |at: ElfAddress| memory.array_at(at.0)) == Some(untouched),
            )
        };
        self.stubs.get_or_read(address, 0, judge) == Some(&true)
    }

    fn name(
        &mut self,
        raw: &ScriptFrame,
        frame: Frame,
        fresh: &dyn Memory,
        memory: &dyn Memory,
    ) -> Result<Call, Reason> {
        let &ScriptFrame { function, stamp, position, flags, .. } = raw;
        let base = frame.address().raw().0.wrapping_sub(position.into());
        let mut reader = Reader { layout: &self.layout, methods: &mut self.methods, fresh, memory };
        let mut failure = Reason::ScriptGone;
        let read = || {
            let code = match flags & DOTNET_KIND {
                DOTNET_JIT => reader.jit(
                    function,
                    base,
                    (flags & DOTNET_IS_COLLECTIBLE != 0).then_some(stamp),
                ),
                _ => reader.ready_to_run(function, base, stamp),
            };
            code.inspect_err(|reason| failure = *reason).ok()
        };
        let code = self.compiled.get_or_read(function, stamp, read).ok_or(failure)?;
        let script = code.at(position.wrapping_sub((flags & DOTNET_IS_IN_CALL != 0).into()));
        let call = Call::new(raw, script);
        Ok(Call {
            code: (function, code.start),
            is_handler: call.is_handler || code.is_handler,
            ..call
        })
    }
}

impl Call {
    fn new(raw: &ScriptFrame, script: Script) -> Self {
        let (index, frame_pointer) = (raw.sp as u32 as usize, (raw.sp >> 32) as u32);
        let is_handler = raw.flags & DOTNET_IS_HANDLER != 0;
        Self { index, script, code: (raw.function, 0), frame_pointer, is_handler }
    }
}

/// An exception handler runs on top of the frames that threw, and of the runtime's. But it is part
/// of a method further down, so it takes the place of that frame and of all between. If that frame
/// is not there, the stack ends for this `cause`.
fn place(calls: Vec<Call>, cause: Reason, out: &mut Placement<'_>) -> Result<(), Reason> {
    let mut rest = calls.into_iter();
    while let Some(Call { index, script, code, frame_pointer, is_handler }) = rest.next() {
        out.under(Some(index), script);
        out.hide(index);
        if !is_handler {
            continue;
        }
        let bodies = || {
            rest.as_slice().iter().enumerate().filter(|(_, it)| it.code == code && !it.is_handler)
        };
        // They share a frame pointer, except in the handler's first and last instructions.
        let owner = bodies().find(|(_, body)| body.frame_pointer == frame_pointer);
        let owner = owner.or_else(|| bodies().next().filter(|_| bodies().count() == 1));
        let Some((between, owner)) = owner else { return out.cut(index + 1, cause) };
        (index..=owner.index).for_each(|index| out.hide(index));
        rest.nth(between);
    }
    Ok(())
}
