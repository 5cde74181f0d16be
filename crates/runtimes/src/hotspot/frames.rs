//! Names the frames that `walk.h` has found in a running JVM.

use std::sync::Arc;

use unspool_binary::{Arch, ProcessAddress};
use unspool_profile::Kind;
use unspool_target::{Memory, PageCache};
use unspool_unwind::slots::{Descriptor, ScriptFrame};
use unspool_unwind::{Frame, FunctionCache, Reason, Script};

use super::compiled::{Compiled, CompiledLayout, Memories};
use super::layout;
use super::method::{MethodLayout, Methods};
use super::tables::{Field, Tables};
use crate::types::hotspot::{
    HOTSPOT_CALLS_JAVA, HOTSPOT_COMPILED, HOTSPOT_FROZEN, HOTSPOT_INTERPRETED, HOTSPOT_STUB,
};
use crate::{Placement, Walk};

/// About how much memory the compiled methods of one process take.
const CACHE_BYTES: usize = 4 << 20;
const MAX_STUB_NAME_BYTES: usize = 100;
/// These stubs lay out interpreted frames, and then call the JVM to fill them in.
const UNPACKING_STUBS: [&str; 2] = ["[DeoptimizationBlob]", "[UncommonTrapBlob]"];

pub struct Frames {
    pub descriptor: Descriptor,
    methods: Methods,
    layout: CompiledLayout,
    compiled: FunctionCache<Compiled>,
    stub_name: Field,
    stubs: FunctionCache<Arc<str>>,
}

impl Frames {
    pub fn new(tables: &Tables<'_>, release: u32, arch: Arch, memory: &dyn Memory) -> Option<Self> {
        let methods = MethodLayout::new(tables, release)?;
        Some(Self {
            descriptor: layout::describe(tables, &methods, (release, arch), memory)?,
            methods: Methods::new(methods),
            layout: CompiledLayout::new(tables, release)?,
            compiled: FunctionCache::within(CACHE_BYTES, Compiled::bytes),
            stub_name: tables.field("CodeBlob::_name")?,
            stubs: FunctionCache::default(),
        })
    }

    /// Whether `frame` is in the code cache.
    pub fn claims(&self, frame: &Frame) -> bool {
        let Descriptor { code_start, code_size, .. } = self.descriptor;
        frame.address().lookup().0.wrapping_sub(code_start) < code_size
    }

    /// Puts Java's frames in the place of those in the code cache.
    pub fn resolve(
        &mut self,
        walk: Walk<'_>,
        fresh: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        let memory = Memories { fresh, cached: &PageCache::new(fresh) };
        let (mut raw, mut scripts) = (walk.raw.iter(), Vec::new());
        let (mut result, mut is_unpacking) = (Ok(()), false);
        for (index, frame) in walk.native.iter().enumerate() {
            if !self.claims(frame) {
                continue;
            }
            let Some(raw) = raw.next().filter(|raw| frame.sp() == Some(ProcessAddress(raw.sp)))
            else {
                // The walk ended here. Only the first frame's address is beyond doubt.
                let reason = walk.end.reason().unwrap_or(Reason::ScriptNotRead);
                return out.cut(index.max(1), reason);
            };
            let named = match u32::from(raw.detail) {
                HOTSPOT_INTERPRETED if is_unpacking => Err(Reason::BadScriptFrame),
                _ => self.name(raw, memory, &mut scripts),
            };
            match named {
                Err(reason @ Reason::BadScriptFrame) => return out.cut(index, reason),
                Err(Reason::ScriptGone) => scripts.push(Script::unknown(Kind::Java)),
                _ => {}
            }
            result = result.and(named);
            is_unpacking =
                scripts.last().is_some_and(|it| UNPACKING_STUBS.contains(&&*it.function));
            scripts.drain(..).for_each(|script| out.under(Some(index), script));
            out.hide(index);
        }
        result
    }

    /// Adds what `raw` stands for to `out`, innermost first.
    fn name(
        &mut self,
        raw: &ScriptFrame,
        memory: Memories<'_>,
        out: &mut Vec<Script>,
    ) -> Result<(), Reason> {
        let &ScriptFrame { function, stamp, position, .. } = raw;
        let named = |kind, function| Script { function, ..Script::unknown(kind) };
        match u32::from(raw.detail) {
            HOTSPOT_COMPILED => {
                let read = || Compiled::read(&self.layout, memory, function, stamp);
                let code =
                    self.compiled.get_or_read(function, stamp, read).ok_or(Reason::ScriptGone)?;
                let place = (position, u32::from(raw.flags) & HOTSPOT_CALLS_JAVA != 0);
                code.calls(place, (&self.layout, &mut self.methods), memory, out)?;
            }
            HOTSPOT_INTERPRETED => {
                let method = self.methods.stamped(memory.cached, function, stamp);
                out.push(method.ok_or(Reason::ScriptGone)?.at(position));
            }
            HOTSPOT_STUB if function != 0 => {
                let read = || {
                    let name = ProcessAddress(self.stub_name.read(memory.cached, function)?);
                    let name = memory.cached.read_c_string(name, MAX_STUB_NAME_BYTES)?;
                    Some(format!("[{}]", String::from_utf8_lossy(&name)).into())
                };
                let name =
                    self.stubs.get_or_read(function, stamp, read).ok_or(Reason::ScriptGone)?;
                out.push(named(Kind::Jit, name.clone()));
            }
            HOTSPOT_FROZEN => {
                out.push(named(Kind::Java, "[frozen frames]".into()));
                return Err(Reason::FrozenFrames);
            }
            _ => {}
        }
        Ok(())
    }
}
