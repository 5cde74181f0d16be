//! Turns the native frames that V8 has claimed into calls of JavaScript.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use unspool_binary::ProcessAddress;
use unspool_profile::Kind;
use unspool_unwind::infer::ReturnAddress;
use unspool_unwind::slots::ScriptFrame;
use unspool_unwind::{CodeAddress, Frame, FunctionCache, Reason, Script};

use super::Places;
use super::code::{Codes, Compiled, Reader, Role};
use super::function::Function;
use super::wasm::Modules;
use crate::types::v8::{V8_CALL, V8_FOREIGN, V8_REGEXP, V8_STUB, V8_UNREAD_CALL, V8_WASM, V8State};
use crate::{Placement, Walk};

/// What has been read of an isolate, besides its functions.
#[derive(Default)]
pub struct Known {
    pub codes: Codes,
    pub modules: Modules,
    /// For interrupted code, by its address and a stamp.
    pub return_addresses: FunctionCache<Option<ReturnAddress>>,
}

/// Names one stack.
pub struct Namer<'a> {
    pub reader: Reader<'a>,
    pub known: &'a mut Known,
    pub places: &'a Places,
    pub missing: Option<Reason>,
}

/// What takes the place of a native frame. The parts go from the leaf outwards.
#[derive(Default)]
struct Shown {
    native: Native,
    calls: Vec<Script>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Native {
    #[default]
    Hidden,
    Kept,
    /// A stub that only passes a call on. It is left out from between two calls of JavaScript, where
    /// it comes and goes with the compiler that made the caller.
    Passage,
}

impl Shown {
    const NATIVE: Self = Self { native: Native::Kept, calls: Vec::new() };

    fn of(calls: Vec<Script>) -> Self {
        Self { native: Native::Hidden, calls }
    }
}

/// A frame of the stack, or the caller of one that had no frame, which then follows it.
struct Entry {
    index: usize,
    caller: Option<Frame>,
    shown: Shown,
}

impl Namer<'_> {
    pub fn place(mut self, walk: Walk<'_>, out: &mut Placement<'_>) -> Result<(), Reason> {
        let (mut entries, mut raws) = (Vec::new(), walk.raw.iter().peekable());
        for (index, frame) in walk.native.iter().enumerate() {
            let mut add = |caller, shown| entries.push(Entry { index, caller, shown });
            let Some(raw) = raws.next_if(|raw| raw.sp == index as u64) else {
                if self.places.builtin(frame.address().lookup().0).is_some() {
                    self.miss(Reason::ScriptNotRead);
                }
                add(None, Shown::NATIVE);
                continue;
            };
            let raw = &self.with_owner(raw);
            match frame.address() {
                address if raw.flags == V8_FOREIGN => {
                    // A built-in that has made a call has one of V8's frames.
                    if matches!(address, CodeAddress::Return(at) if self.places.builtin(at.0).is_some())
                    {
                        self.miss(Reason::BadScriptFrame);
                    }
                    add(None, Shown::NATIVE);
                }
                address @ CodeAddress::Return(_) => {
                    add(None, self.framed(address, raw, Some(raw.detail)))
                }
                CodeAddress::Instruction(address) => {
                    if let Err(why) = self.interrupted(address, raw, &walk.state.view(), add) {
                        self.missing = out.cut(index + 1, why).err();
                        break;
                    }
                }
            }
        }
        hide_passages(&mut entries);
        for Entry { index, caller, shown } in entries {
            match (caller, shown.native) {
                (None, Native::Hidden) => out.hide(index),
                (Some(caller), Native::Kept | Native::Passage) => out.insert_after(index, caller),
                _ => {}
            }
            let host = index + usize::from(caller.is_some() || shown.native != Native::Hidden);
            shown.calls.into_iter().for_each(|call| out.under(Some(host), call));
        }
        self.missing.map_or(Ok(()), Err)
    }

    fn miss(&mut self, why: Reason) {
        self.missing.get_or_insert(why);
    }

    /// The same frame, with its function if that was not read and its bytecode leads to it.
    fn with_owner(&mut self, raw: &ScriptFrame) -> ScriptFrame {
        let Reader { functions, heap, .. } = &mut self.reader;
        let has_bytecode = raw.flags == V8_UNREAD_CALL && raw.position != 0;
        let owner = has_bytecode.then(|| functions.owner(raw.function, *heap)).flatten();
        owner.map_or(*raw, |(function, stamp)| ScriptFrame {
            function,
            stamp,
            flags: V8_CALL,
            ..*raw
        })
    }

    /// It fails if its caller is not known.
    fn interrupted(
        &mut self,
        at: ProcessAddress,
        raw: &ScriptFrame,
        kept: &V8State,
        mut add: impl FnMut(Option<Frame>, Shown),
    ) -> Result<(), Reason> {
        let address = CodeAddress::Instruction(at);
        let wasm = self.wasm(address, raw);
        let code = if wasm.is_some() { None } else { self.code(address, raw, Some(raw.detail)) };
        let place = self.return_address(at.0, raw.detail, code.as_ref());
        if place == Some(ReturnAddress::InRecord) {
            add(
                None,
                wasm.map_or_else(|| self.framed_in(code, address, raw), |it| Shown::of(vec![it])),
            );
            return Ok(());
        }
        let is_readable = self.places.builtin(at.0).is_some() || code.is_some();
        let no_frame = ScriptFrame { flags: V8_STUB, position: 0, stamp: 0, ..*raw };
        add(
            None,
            wasm.map_or_else(|| self.framed_in(code, address, &no_frame), |it| Shown::of(vec![it])),
        );
        let why = if is_readable { Reason::BadScriptFrame } else { Reason::ScriptGone };
        let caller = match place.ok_or(why)? {
            // A bytecode handler is dropping a large frame. Any address in a built-in will do.
            ReturnAddress::OnStack(depth)
                if depth >= size_of_val(&kept.words) as u64 && raw.position != 0 =>
            {
                at.0
            }
            place => self.caller(place, kept).ok_or(why)?,
        };
        // A bytecode handler stores its offset in the frame only before a call.
        let is_live = raw.flags == V8_CALL && raw.position != 0;
        let function = is_live.then(|| self.function(raw)).flatten();
        let is_live = function
            .is_some_and(|it| it.bytecode_offset(kept.live_offset, self.reader.heap).is_some());
        let raw = ScriptFrame {
            position: if is_live { kept.live_offset as u32 } else { raw.position },
            ..*raw
        };
        let caller = CodeAddress::Return(ProcessAddress(caller));
        add(Some(Frame::new(caller, None)), self.framed(caller, &raw, None));
        Ok(())
    }

    /// Code at `address` whose own frame `raw` describes.
    fn framed(&mut self, address: CodeAddress, raw: &ScriptFrame, digest: Option<u16>) -> Shown {
        if raw.flags == V8_WASM
            && let Some(call) = self.wasm(address, raw)
        {
            return Shown::of(vec![call]);
        }
        let code = if raw.flags == V8_WASM { None } else { self.code(address, raw, digest) };
        self.framed_in(code, address, raw)
    }

    fn framed_in(
        &mut self,
        code: Option<Arc<Compiled>>,
        address: CodeAddress,
        raw: &ScriptFrame,
    ) -> Shown {
        let Some(code) = code else { return self.without_code(address, raw) };
        match &code.role {
            // A flag gives each function its own copy of the interpreter's entry.
            Role::Stub if raw.position != 0 => self.without_code(address, raw),
            Role::Stub => Shown::default(),
            Role::Regexp(holders, name) => {
                if name.get().is_none()
                    && raw.flags == V8_REGEXP
                    && let Some(pattern) = self.pattern(raw.function, holders)
                {
                    name.get_or_init(|| format!("RegExp: {pattern}").into());
                }
                let function = name.get().cloned().unwrap_or_else(|| "RegExp".into());
                Shown::of(vec![Script { function, ..Script::unknown(Kind::JavaScript) }])
            }
            Role::Function(body) => {
                if body.function.get().is_none()
                    && let Some(function) = self.function(raw)
                {
                    body.function.get_or_init(|| function);
                }
                let function = body.function.get();
                let is_same = function.is_some_and(|function| function.stamp == raw.stamp);
                let was_seen = body.is_borne_out.fetch_or(is_same, Relaxed) && raw.flags != V8_CALL;
                match function {
                    // As in the interpreter, a call begins once a built-in has made its frame.
                    _ if raw.flags == V8_STUB && body.prologue != 0 => Shown::default(),
                    Some(function) if is_same || was_seen => {
                        Shown::of(body.calls(function, &code, address))
                    }
                    // Its first or last instructions are running, and count as the caller's.
                    _ if raw.flags == V8_STUB => Shown::default(),
                    _ => self.gone(raw),
                }
            }
        }
    }

    /// The interpreter, another built-in, or code that V8's heap does not hold.
    fn without_code(&mut self, address: CodeAddress, raw: &ScriptFrame) -> Shown {
        let is_builtin = self.places.builtin(address.lookup().0).is_some();
        match raw.flags {
            V8_CALL if is_builtin || raw.position != 0 => {
                let Some(function) = self.function(raw) else { return self.gone(raw) };
                let offset = function.bytecode_offset(raw.position.into(), self.reader.heap);
                let call = offset.map_or_else(|| function.at(None), |it| function.in_bytecode(it));
                // Any built-in but the interpreter itself is working for the function.
                let is_interpreter = raw.position != 0;
                Shown {
                    native: if is_interpreter { Native::Hidden } else { Native::Kept },
                    calls: vec![call],
                }
            }
            V8_UNREAD_CALL if is_builtin && raw.position == 0 => Shown::NATIVE,
            V8_CALL | V8_UNREAD_CALL => self.gone(raw),
            // A table of jumps or a wrapper, between JavaScript and WebAssembly.
            V8_STUB if !is_builtin => Shown::default(),
            V8_STUB => Shown { native: Native::Passage, calls: Vec::new() },
            V8_WASM if !is_builtin => {
                let function = "wasm-function".into();
                Shown::of(vec![Script { function, ..Script::unknown(Kind::WebAssembly) }])
            }
            _ => Shown::NATIVE,
        }
    }

    /// A call whose function or code can no longer be read. It may have had others inlined in it.
    fn gone(&mut self, raw: &ScriptFrame) -> Shown {
        self.miss(Reason::ScriptGone);
        Shown::of(vec![
            self.function(raw).map_or(Script::unknown(Kind::JavaScript), |it| it.at(None)),
        ])
    }

    fn function(&mut self, raw: &ScriptFrame) -> Option<Arc<Function>> {
        let Reader { functions, heap, .. } = &mut self.reader;
        (raw.flags == V8_CALL).then(|| functions.stamped(raw.function, raw.stamp, *heap))?
    }

    /// The compiled code at `address`. The process is read again unless the frame bears out the copy.
    fn code(
        &mut self,
        address: CodeAddress,
        raw: &ScriptFrame,
        digest: Option<u16>,
    ) -> Option<Arc<Compiled>> {
        let at = address.lookup().0;
        if self.places.builtin(at).is_some() || !self.places.is_generated(at) {
            return None;
        }
        let fits = |code: &Arc<Compiled>| digest.is_none_or(|it| code.fits(address, it));
        let is_called = |code: &Arc<Compiled>| match &code.role {
            Role::Function(body) => {
                raw.flags == V8_CALL && body.function.get().is_some_and(|it| it.stamp == raw.stamp)
            }
            _ => raw.position != 0,
        };
        let codes = &mut self.known.codes;
        let known = codes.known(at);
        if let Some(known) = known.as_ref().filter(|known| fits(known) && is_called(known)) {
            return Some(known.clone());
        }
        let is_stale = known.is_some_and(|known| !fits(&known));
        codes.current(at, digest.unwrap_or(0), is_stale, &mut self.reader).filter(fits)
    }

    fn wasm(&mut self, address: CodeAddress, raw: &ScriptFrame) -> Option<Script> {
        let at = address.lookup().0;
        let instance = (raw.flags == V8_WASM).then_some(raw.function);
        let may_be = self.places.is_generated(at)
            && (instance.is_some() || self.known.codes.known(at).is_none());
        may_be.then(|| self.known.modules.call(at, instance, self.reader.heap))?
    }

    /// The pattern in a regular expression's `data`, if that holds the code through one of `holders`.
    fn pattern(&self, data: u64, holders: &[u64; 2]) -> Option<String> {
        let heap = self.reader.heap;
        let data = heap
            .object(data)
            .filter(|data| data.words().take(9).any(|it| holders.contains(&it)))?;
        heap.name(data.word(if heap.layout.major >= 13 { 16 } else { 24 }))
    }
}

fn hide_passages(entries: &mut [Entry]) {
    let mut after_call = None;
    for at in 0..entries.len() {
        let Shown { native, calls } = &entries[at].shown;
        let (native, has_calls) = (*native, !calls.is_empty());
        if let (Some(first), Native::Hidden, true) = (after_call, native, has_calls) {
            entries[first..at]
                .iter_mut()
                .for_each(|entry: &mut Entry| entry.shown.native = Native::Hidden);
        }
        after_call =
            if has_calls { Some(at + 1) } else { after_call.filter(|_| native != Native::Kept) };
    }
}
