//! Giving each pointer outside the heap a root, by where it lies.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;
use unspool_target::Target;
use unspool_unwind::Frame;

use super::variables::Symbols;
use super::{Kind, Root};
use crate::code::{self, Code};
use crate::graph::roots::Holder;
use crate::graph::stacks::{ThreadStack, is_c_library};
use crate::ranges::{Span, data_of};
use crate::reader::file_name;

/// Calls below this depth count as the one at it.
const DEEPEST: usize = 256;
/// The innermost function may keep this much below the stack pointer.
const RED_ZONE: u64 = 128;

/// What a stretch of memory is. Threads go by their place in the list of stacks.
#[derive(Clone, Copy)]
enum Area {
    Variables {
        thread: usize,
        file: usize,
    },
    /// The frame of a call, by its depth from the outermost.
    Call {
        thread: usize,
        depth: usize,
    },
    Thread {
        thread: usize,
    },
    Data {
        file: usize,
    },
}

pub struct Namer<'a> {
    target: &'a Target,
    stacks: &'a [ThreadStack],
    /// The areas of each kind in order of address. The first kind that has an address wins.
    areas: [Vec<(Span, Area)>; 4],
    /// The calls of each thread that get roots, outermost first.
    calls: Vec<Vec<Frame>>,
    symbols: FxHashMap<usize, Symbols>,
    /// Each root with its caller's place here, and for a call the address of its code.
    roots: IndexMap<(Root, Option<usize>), Option<Code>>,
    /// The root of the latest word, and the addresses that have the same.
    latest: (Span, usize),
}

impl<'a> Namer<'a> {
    pub fn new(target: &'a Target, stacks: &'a [ThreadStack]) -> Self {
        let (mut areas, mut calls) = ([const { Vec::new() }; 4], Vec::new());
        for (thread, stack) in stacks.iter().enumerate() {
            let variables = stack.variables.iter().cloned();
            areas[0].extend(variables.map(|(file, span)| (span, Area::Variables { thread, file })));
            let frames: Vec<Frame> = stack.frames.iter().rev().copied().collect();
            let kept = own_calls(target, &frames);
            // A frame reaches from its stack pointer to its caller's.
            for (depth, pair) in (1_usize..).zip(frames.windows(2)) {
                let Some((ProcessAddress(end), ProcessAddress(start))) =
                    pair[0].sp().zip(pair[1].sp())
                else {
                    continue;
                };
                let start =
                    if depth + 1 == frames.len() { start.saturating_sub(RED_ZONE) } else { start };
                let is_one_stack = target
                    .mapping_at(ProcessAddress(start))
                    .is_some_and(|it| end <= it.range.end.0);
                if start < end && is_one_stack {
                    let depth = depth.clamp(kept.start, kept.end - 1) - kept.start;
                    areas[1].push((start..end, Area::Call { thread, depth }));
                }
            }
            areas[2].push((stack.mapping.clone(), Area::Thread { thread }));
            calls.push(frames[kept].to_vec());
        }
        for file in target.programs() {
            let data = data_of(target, file).into_iter();
            areas[3].extend(data.map(|span| (span, Area::Data { file: file.index })));
        }
        for kind in &mut areas {
            kind.retain(|(span, _)| !span.is_empty());
            kind.sort_by_key(|(span, _)| span.start);
        }
        let (symbols, roots) = Default::default();
        Self { target, stacks, areas, calls, symbols, roots, latest: (0..0, 0) }
    }

    pub fn of_holder(&mut self, holder: Holder) -> usize {
        let thread = |tid| self.stacks.iter().position(|stack| stack.tid == tid).unwrap_or(0);
        match holder {
            Holder::Script(name) => self.add(Root::plain(&name, Kind::Python), None, None),
            Holder::Local(tid, name) => {
                let root = Root { thread: Some(tid), ..Root::plain(&name, Kind::PythonLocal) };
                self.add(root, None, None)
            }
            Holder::Register(tid) => self.call(thread(tid), usize::MAX),
            Holder::ThreadPointer(tid) => self.thread(thread(tid)),
            Holder::Kernel => self.add(Root::plain("[epoll]", Kind::Other), None, None),
            Holder::Allocator => self.add(Root::plain("[allocator]", Kind::Other), None, None),
        }
    }

    /// The root of the word `at`. Words are best asked about in order of address.
    #[inline]
    pub fn of_word(&mut self, at: u64) -> usize {
        if !self.latest.0.contains(&at) {
            self.latest = self.look_up(at);
        }
        self.latest.1
    }

    /// Each root, and the place of its caller.
    pub fn finish(mut self) -> Vec<(Root, Option<usize>)> {
        code::name_all(self.target, self.roots.values_mut().flatten());
        let name = |((mut root, caller), code): ((Root, _), Option<Code>)| {
            if let Some(Code { function, module, .. }) = code {
                let unnamed = || format!("[{}]", module.as_deref().unwrap_or("unknown"));
                root.name = function.unwrap_or_else(unnamed);
                root.file = module;
            }
            (root, caller)
        };
        self.roots.into_iter().map(name).collect()
    }

    fn look_up(&mut self, at: u64) -> (Span, usize) {
        let (mut end, mut found) = (u64::MAX, None);
        for kind in &self.areas {
            let after = kind.partition_point(|(span, _)| span.start <= at);
            end = end.min(kind.get(after).map_or(u64::MAX, |(span, _)| span.start));
            found = kind[..after].last().filter(|(span, _)| span.contains(&at)).cloned();
            if found.is_some() {
                break;
            }
        }
        let Some((span, area)) = found else {
            return (at..end, self.add(Root::plain("[other memory]", Kind::Other), None, None));
        };
        let (length, root) = match area {
            Area::Call { thread, depth } => (u64::MAX, self.call(thread, depth)),
            Area::Thread { thread } => (u64::MAX, self.thread(thread)),
            Area::Variables { thread, file } => {
                self.variable(file, Some(self.stacks[thread].tid), at - span.start)
            }
            Area::Data { file } => {
                let bias = self.target.load_bias(&self.target.files()[file]).unwrap_or(0);
                self.variable(file, None, at.wrapping_sub(bias))
            }
        };
        (at..end.min(span.end).min(at.saturating_add(length)), root)
    }

    /// How many bytes from `address` on have the same root, and that root.
    fn variable(&mut self, file: usize, thread: Option<u32>, address: u64) -> (u64, usize) {
        let (target, own) = (self.target, &self.target.files()[file]);
        let symbols = self.symbols.entry(file).or_insert_with(|| Symbols::of(target, own));
        let (name, length) = symbols.at(address, thread.is_some());
        let (kind, file) = (thread.map_or(Kind::Global, |_| Kind::ThreadLocal), file_name(own));
        let name = name.unwrap_or_else(|| format!("[data of {file}]"));
        (length, self.add(Root { name, kind, thread, file: Some(file.to_owned()) }, None, None))
    }

    fn thread(&mut self, thread: usize) -> usize {
        let tid = self.stacks[thread].tid;
        let root = Root::plain(&format!("thread {tid}"), Kind::Thread);
        self.add(Root { thread: Some(tid), ..root }, None, None)
    }

    /// Adds a thread's calls down to `depth`, and returns the last.
    fn call(&mut self, thread: usize, depth: usize) -> usize {
        let root = Root { thread: Some(self.stacks[thread].tid), ..Root::plain("", Kind::Stack) };
        let mut caller = self.thread(thread);
        for index in (0..self.calls[thread].len()).take_while(|&index| index <= depth) {
            let code = Code::at(self.calls[thread][index].address().lookup().0);
            caller = self.add(root.clone(), Some(caller), Some(code));
        }
        caller
    }

    fn add(&mut self, root: Root, caller: Option<usize>, code: Option<Code>) -> usize {
        self.roots.insert_full((root, caller), code).0
    }
}

/// The calls among `frames` that are the program's own. The C library's calls at either end only
/// keep its registers for it, and the very first call only starts it.
fn own_calls(target: &Target, frames: &[Frame]) -> std::ops::Range<usize> {
    let is_own = |&index: &usize| {
        let file = target.file_at(frames[index].address().lookup());
        !file.is_some_and(|file| is_c_library(file_name(file)))
    };
    let mut own = (1..frames.len()).filter(is_own);
    let first = own.next().unwrap_or(0);
    first..frames.len().min(own.next_back().unwrap_or(first) + 1).min(first + DEEPEST)
}
