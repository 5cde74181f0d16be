//! The compiled code of a JavaScript function, and the calls that each place in it stands for.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use unspool_binary::Arch;
use unspool_unwind::{CodeAddress, Script};

use super::builtins::BytecodeSizes;
use super::code::{Compiled, Reader};
use super::deoptimization::{Call, Safepoint, Translations, safepoints};
use super::function::{self, Function};
use super::heap::{Object, length, small};
use super::positions::{Position, Positions, numbers};

/// The most literals, and words of deoptimization data, that are read.
const MAX_ELEMENTS: u64 = 1 << 18;

#[derive(Default)]
pub struct Body {
    /// Optimized code names its function, unless it can never be deoptimized. Otherwise the first
    /// frame that runs the code does.
    pub function: OnceLock<Arc<Function>>,
    /// Whether a frame of its function has been seen to run it. Until then, it may have taken the
    /// place of the code that a sample was in.
    pub is_borne_out: AtomicBool,
    /// A call before this offset is made without a frame, by Sparkplug's prologue on x86-64.
    pub prologue: u64,
    positions: Positions,
    /// Only for Maglev's code, and for code without positions.
    translations: Option<Translations>,
    inlined: Vec<Inlined>,
    safepoints: Vec<Safepoint>,
    /// The offset of the first deoptimization exit. They have no positions of their own.
    first_exit: Option<u32>,
}

struct Inlined {
    function: Arc<Function>,
    /// The function's index among the code's literals.
    literal: Option<usize>,
    /// That of the call.
    position: Position,
}

impl Body {
    /// The calls that a frame of `function` stands for, leaf first.
    pub fn calls(&self, function: &Function, code: &Compiled, address: CodeAddress) -> Vec<Script> {
        let next = (address.raw().0 - code.start) as u32;
        let (offset, next) = match address {
            CodeAddress::Instruction(_) => (next, next),
            CodeAddress::Return(_) => {
                let patched = self.safepoints.iter().find(|safepoint| safepoint.exit == next);
                let next = patched.map_or(next, |safepoint| safepoint.after_call);
                (next.wrapping_sub(1), next)
            }
        };
        if self.first_exit.is_some_and(|first| offset >= first) {
            return vec![function.at(None)];
        }
        let calls = match &self.translations {
            Some(translations) => translations
                .calls(&code.instructions, offset, next)
                .and_then(|calls| self.by_translation(function, &calls)),
            None => self.by_position(function, self.positions.at(offset as i32)),
        };
        calls.unwrap_or_else(|| vec![function.at(None)])
    }

    fn by_translation(&self, function: &Function, calls: &[Call]) -> Option<Vec<Script>> {
        let (&(_, outermost), inner) = calls.split_first()?;
        let call = |&(literal, offset): &Call| {
            let inlined = self.inlined.iter().find(|it| it.literal == Some(literal))?;
            Some(inlined.function.in_bytecode(offset))
        };
        inner.iter().rev().map(call).chain([Some(function.in_bytecode(outermost))]).collect()
    }

    fn by_position(&self, function: &Function, mut position: Position) -> Option<Vec<Script>> {
        let mut calls = Vec::new();
        while let Some(call) = position.inlined_call() {
            let inlined = self.inlined.get(call).filter(|_| calls.len() < self.inlined.len())?;
            calls.push(inlined.function.at(position.character()));
            position = inlined.position;
        }
        calls.push(function.at(position.character()));
        Some(calls)
    }

    pub fn heap_bytes(&self) -> usize {
        let translations = self.translations.as_ref().map_or(0, Translations::heap_bytes);
        self.positions.heap_bytes() + translations + size_of_val(&*self.safepoints)
    }

    /// Sparkplug's code.
    pub fn baseline(code: &Object, reader: &Reader<'_>) -> Option<Self> {
        let (heap, layout) = (reader.heap, reader.heap.layout);
        let lengths = heap.byte_array(code.word(layout.code.data + 8))?;
        let array = function::bytecode(code.word(layout.code.data), heap)?;
        let bytecode = heap.bytes(array.address + layout.bytecode_start, length(&array)?)?;
        let sizes = reader.sizes.get_or_init(|| BytecodeSizes::find(reader.elf)).as_ref();
        let in_bytecode = function::positions(&array, heap);
        let positions = sizes.map(|sizes| in_bytecode.in_baseline(&lengths, &bytecode, sizes));
        let prologue =
            numbers(&lengths).next().filter(|_| layout.arch == Arch::X86_64).unwrap_or(0);
        Some(Self { prologue, positions: positions.unwrap_or_default(), ..Self::default() })
    }

    /// Maglev's or TurboFan's code.
    pub fn optimized(
        code: &Object,
        instructions: &[u8],
        metadata: &[u8],
        is_maglev: bool,
        reader: &mut Reader<'_>,
    ) -> Option<Self> {
        let (heap, layout) = (reader.heap, reader.heap.layout);
        let table = heap.byte_array(code.word(layout.code.data + 8)).unwrap_or_default();
        let positions = Positions::parse(&table, layout.major);
        let safepoints = safepoints(metadata, layout.major, is_maglev).unwrap_or_default();
        let first = layout.code.inlined_calls as usize - 1;
        let wanted = if is_maglev || table.is_empty() { MAX_ELEMENTS } else { first as u64 + 5 };
        let data = heap.array(code.word(layout.code.data), wanted)?;
        // Two counts come before the entries.
        let Some(&[outer, calls, first_exit, _, _, ref entries @ ..]) = data.get(first..) else {
            return Some(Self { positions, ..Self::default() });
        };
        let outer = reader.function(outer)?;
        let calls = heap.byte_array(calls)?;
        let literals = match calls.is_empty() {
            true => Vec::new(),
            false => heap.array(data[layout.code.literals as usize % data.len()], MAX_ELEMENTS)?,
        };
        // Each is a position, and the index of a literal. A function inlined in itself has none.
        let inlined = |call: &[u8; 16]| {
            let call = u128::from_le_bytes(*call);
            let literal = usize::try_from((call >> 64) as i32).ok();
            let function = match literal {
                Some(index) => reader.function(*literals.get(index)?)?,
                None => outer.clone(),
            };
            Some(Inlined { function, literal, position: Position(call as u64) })
        };
        let inlined = calls.as_chunks().0.iter().map(inlined).collect::<Option<_>>()?;
        let entry = |&[_, start, exit]: &[u64; 3]| (small(start) as u32, small(exit) as u32);
        let entries: Vec<_> = entries.as_chunks().0.iter().map(entry).collect();
        let translations = match entries.is_empty() {
            true => None,
            false => {
                let (version, bytes) = ((layout.arch, layout.major), heap.byte_array(data[0])?);
                Translations::new(version, bytes, &entries, &safepoints, instructions)
            }
        };
        Some(Self {
            function: outer.into(),
            positions,
            translations,
            inlined,
            safepoints,
            first_exit: u32::try_from(small(first_exit)).ok(),
            ..Self::default()
        })
    }
}
