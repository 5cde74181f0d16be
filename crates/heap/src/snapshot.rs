//! One look at a heap. A live process is held still only while its memory is read. The searches,
//! the names of roots and the printing all come after that.

use std::cmp::Reverse;
use std::time::Duration;

use unspool_target::Target;

use crate::allocators::{Allocators, Heap};
use crate::census::Census;
use crate::graph::{self, Capture, Hints, Index};
use crate::holders::retained::Retained;
use crate::holders::why::Why;
use crate::leaks::{self, Leak};
use crate::reader::Reader;
use crate::resident::Resident;
use crate::steady::{self, Program, Reading};
use crate::types::{Languages, Type, TypeId, Types};
use crate::usage::{Problem, ProblemKind, Tally};
use crate::{Error, holes, python};

/// How many problems are printed as warnings. JSON has them all.
const WARNINGS: usize = 20;

/// What to find out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// Totals, which take no memory for each block in use.
    Summary,
    /// Each block in use.
    List,
    /// The blocks that nothing reaches.
    Leaks,
    /// The roots and the types that keep the most memory alive.
    Retained,
    /// A shortest path from a root to the block that contains this address.
    Why(u64),
}

/// What was found out, for each [`View`].
#[derive(Debug)]
pub(crate) enum Answer {
    Summary(Resident),
    List,
    Leaks(Vec<Leak>),
    Retained(Retained),
    Why(Why),
}

/// What a process held at one moment.
#[derive(Debug)]
pub struct Snapshot {
    /// How long a live process was held still.
    pub held: Option<Duration>,
    pub(crate) pid: u32,
    pub(crate) command_line: String,
    pub(crate) heap: Heap,
    pub(crate) problems: Vec<Problem>,
    pub(crate) answer: Answer,
    /// By [`TypeId`].
    types: Vec<Type>,
}

/// What is read while the process holds still.
struct Still {
    heap: Heap,
    types: Vec<Type>,
    resident: Resident,
    capture: Option<Capture>,
}

impl Snapshot {
    /// Holds `target` still and walks its heap. Warns of whatever makes the result inexact.
    pub fn take(target: &mut Target, view: View) -> Result<Self, Error> {
        let program = Program::of(target);
        let (allocators, languages) = (Allocators::find(target), Languages::of(target));
        let reading = steady::read(target, |target, problems| {
            let still = Still::read(target, &allocators, languages, view, problems)?;
            // A process that is killed meanwhile must not pass for one with a corrupt heap.
            program.check(target).map(|()| still)
        });
        let Reading { value: Still { heap, types, resident, capture }, mut problems, held } =
            reading.map_err(|error| program.check(target).err().unwrap_or(error))?;
        if capture.is_some() {
            problems.extend(unseen_registers(target));
        }
        warn(&problems);
        let blocks = &heap.found.blocks;
        let answer = match (view, capture) {
            (View::Summary, _) => Answer::Summary(resident),
            (View::List, _) | (_, None) => Answer::List,
            (View::Leaks, Some(mut capture)) => {
                Answer::Leaks(leaks::group(blocks, &graph::mark::mark(&mut capture.graph)))
            }
            (View::Retained, Some(capture)) => {
                Answer::Retained(Retained::find(target, capture, blocks, types.len()))
            }
            (View::Why(address), Some(capture)) => {
                let goal = Index::new(blocks).find(address).ok_or(Error::NoBlock(address))?;
                Answer::Why(Why::find(target, capture, blocks, goal))
            }
        };
        let (pid, command_line) = (target.pid, target.command_line.clone());
        Ok(Self { held, pid, command_line, heap, problems, answer, types })
    }

    pub(crate) fn type_name(&self, id: Option<TypeId>) -> Option<&str> {
        Some(&self.types[id?.0 as usize].name)
    }

    /// The types whose `tallies` are not empty, the largest first.
    pub(crate) fn ranked(&self, tallies: &[Tally]) -> Vec<(TypeId, &str, Tally)> {
        let all = (0..).zip(&self.types).zip(tallies).filter(|(_, tally)| tally.blocks > 0);
        let mut types: Vec<_> =
            all.map(|((id, own), &tally)| (TypeId(id), own.name.as_str(), tally)).collect();
        types.sort_by_key(|&(_, name, tally)| (Reverse(tally.bytes), name));
        types
    }

    pub(crate) fn in_use(&self) -> Tally {
        self.heap.usages.iter().map(|usage| usage.in_use).sum()
    }
}

impl Still {
    fn read(
        target: &Target,
        allocators: &Allocators,
        languages: Languages,
        view: View,
        problems: &mut Vec<Problem>,
    ) -> Result<Self, Error> {
        let reader = Reader::new(target);
        let types = Types::new(&reader, languages);
        let mut census = Census { types, keeps_blocks: view != View::Summary };
        let mut heap = allocators.walk(&reader, &mut census, problems)?;
        let (types, mut resident, mut capture) = (census.types.all, Resident::default(), None);
        match view {
            View::Summary => resident = Resident::of(target, &heap.usages),
            View::List => graph::padded::resolve(&reader, &mut heap),
            View::Leaks | View::Retained | View::Why(_) => {
                // The hints tell who holds a block, and not whether anyone does.
                let (python, blocks) =
                    (languages.python.filter(|_| view != View::Leaks), &heap.found.blocks);
                let hints = python.map_or_else(Hints::default, |runtime| Hints {
                    globals: python::globals(&reader, runtime, blocks, &types),
                    used: python::used_items(&reader, runtime, blocks, &types),
                });
                let keeps_places = matches!(view, View::Why(_));
                capture = Some(graph::capture(&reader, &heap, &types, hints, keeps_places)?);
                problems.extend(blind_spot(target, &heap));
            }
        }
        Ok(Self { heap, types, resident, capture })
    }
}

/// A warning if pointers may lie in a part of the heap that the core lacks.
fn blind_spot(target: &Target, heap: &Heap) -> Option<Problem> {
    let blocks = &heap.found.blocks;
    let hole = heap.usages.iter().find_map(|usage| usage.hole.clone()).or_else(|| {
        holes::find(target).spans().find(|hole| {
            let last = blocks[..blocks.partition_point(|block| block.address < hole.end)].last();
            last.is_some_and(|block| block.span().end > hole.start)
        })
    })?;
    let message = format!(
        "the core lacks the heap from {:#x} to {:#x}; blocks that only such memory points to count \
         as leaked",
        hole.start, hole.end
    );
    Some(ProblemKind::Unreadable.at(hole.start, message))
}

/// A sleeper that was not stopped can have the only pointer to a block in a register.
fn unseen_registers(target: &Target) -> Option<Problem> {
    let all = target.threads().iter().filter_map(|thread| thread.registers.as_ref());
    let count = all.filter(|registers| !registers.is_whole(target.arch)).count();
    let message = format!(
        "without BPF, the registers of {count} sleeping threads cannot be read, so a block that \
         only they point to is shown as leaked; use sudo"
    );
    (count > 0).then(|| ProblemKind::NoRegisters.anywhere(message))
}

pub(crate) fn warn(problems: &[Problem]) {
    for problem in problems.iter().take(WARNINGS) {
        tracing::warn!("{}", problem.message);
    }
    if problems.len() > WARNINGS {
        tracing::warn!("and {} more; `heap --json` has them all", problems.len() - WARNINGS);
    }
}
