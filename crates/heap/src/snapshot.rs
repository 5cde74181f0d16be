//! One look at a heap. All of it is gathered before any is printed, so a slow reader of the
//! output does not hold the process.

use std::cmp::Reverse;
use std::time::Duration;

use unspool_target::Target;

use crate::glibc::{self, Heap, Malloc};
use crate::leaks::{self, Leak};
use crate::reader::Reader;
use crate::resident::Resident;
use crate::steady::{self, Program, Reading};
use crate::types::{TypeId, Types};
use crate::usage::{Block, Problem, ProblemKind, Sizes, Tally};
use crate::{Error, allocators, swift};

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
}

/// What a process held at one moment.
#[derive(Debug)]
pub struct Snapshot {
    /// How long a live process was held still.
    pub held: Option<Duration>,
    pub(crate) view: View,
    pub(crate) pid: u32,
    pub(crate) command_line: String,
    pub(crate) heap: Heap,
    pub(crate) resident: Resident,
    /// In order of address. A summary has none.
    pub(crate) blocks: Vec<Block>,
    pub(crate) leaks: Vec<Leak>,
    type_names: Vec<String>,
    /// By [`TypeId`].
    by_type: Vec<Tally>,
    /// The blocks of no known type, by the power of two that their size rounds up to.
    pub(crate) untyped: Sizes,
}

/// What is gathered from the blocks in use.
#[derive(Default)]
struct Found {
    blocks: Vec<Block>,
    by_type: Vec<Tally>,
    untyped: Sizes,
}

impl Snapshot {
    /// Holds `target` still and walks its heap. Warns of whatever makes the result inexact.
    pub fn take(target: &mut Target, view: View) -> Result<Self, Error> {
        let program = Program::of(target);
        let has_swift = swift::is_present(target);
        let reading = locate(target).and_then(|malloc| {
            steady::read(target, |target, problems| {
                let mut snapshot = Self::read(target, &malloc, view, has_swift);
                // A process that is killed meanwhile must not pass for one with a corrupt heap.
                program.check(target)?;
                problems.append(&mut snapshot.heap.problems);
                problems.extend(other_allocator(target, &snapshot.heap)?);
                problems.extend(glibc::threads_inside(target, &malloc));
                Ok(snapshot)
            })
        });
        let Reading { value: mut snapshot, problems, held } =
            reading.map_err(|error| program.check(target).err().unwrap_or(error))?;
        (snapshot.held, snapshot.heap.problems) = (held, problems);
        let heap = &mut snapshot.heap;
        if view == View::Leaks {
            heap.problems.extend(leaks::blind_spot(heap));
            heap.problems.extend(unseen_registers(target));
        }
        warn(&heap.problems);
        Ok(snapshot)
    }

    /// Reads a process that holds still.
    fn read(target: &Target, malloc: &Malloc, view: View, has_swift: bool) -> Self {
        let reader = Reader::new(target);
        let mut types = Types::new(&reader, has_swift);
        let (heap, found) = malloc.walk(target, |found: &mut Found, address, size, head| {
            let Found { blocks, by_type, untyped } = found;
            let type_id = types.of(size, head);
            match type_id {
                Some(TypeId(id)) => {
                    by_type.resize(by_type.len().max(id as usize + 1), Tally::default());
                    by_type[id as usize].add(size);
                }
                None => untyped.of(size).in_use.add(size),
            }
            if view != View::Summary {
                blocks.push(Block { address, size, type_id });
            }
        });
        let Found { mut blocks, by_type, untyped } = found;
        blocks.sort_by_key(|block| block.address);
        let leaks = if view == View::Leaks { leaks::find(target, &heap, &blocks) } else { vec![] };
        let resident =
            if view == View::Summary { Resident::of(target, &heap) } else { Resident::default() };
        let (pid, command_line) = (target.pid, target.command_line.clone());
        let type_names = types.into_names();
        Self {
            held: None,
            view,
            pid,
            command_line,
            heap,
            resident,
            blocks,
            leaks,
            type_names,
            by_type,
            untyped,
        }
    }

    pub(crate) fn type_name(&self, id: Option<TypeId>) -> Option<&str> {
        Some(&self.type_names[id?.0 as usize])
    }

    /// The types that have blocks, the largest first.
    pub(crate) fn types(&self) -> Vec<(&str, Tally)> {
        let all = self.type_names.iter().map(String::as_str).zip(self.by_type.iter().copied());
        let mut types: Vec<_> = all.filter(|(_, tally)| tally.blocks > 0).collect();
        types.sort_by_key(|&(name, tally)| (Reverse(tally.bytes), name));
        types
    }

    pub(crate) fn leaked(&self) -> Tally {
        let tally =
            |leak: &Leak| Tally { blocks: leak.addresses.len() as u64, bytes: leak.bytes() };
        self.leaks.iter().map(tally).sum()
    }
}

/// glibc's malloc, or the reason why the process has none.
pub(crate) fn locate(target: &Target) -> Result<Malloc, Error> {
    Malloc::locate(target)
        .ok_or_else(|| allocators::instead(target).map_or(Error::NoArena, Error::OtherAllocator))
}

/// A library can bring an allocator for its own use, and leave the rest to glibc.
pub(crate) fn other_allocator(target: &Target, heap: &Heap) -> Result<Option<Problem>, Error> {
    if heap.is_empty() {
        return Err(allocators::instead(target).map_or(Error::NoArena, Error::OtherAllocator));
    }
    Ok(allocators::beside(target).map(|name| {
        let message =
            format!("it seems to have {name} too, which is not supported: its blocks are left out");
        ProblemKind::OtherAllocator.anywhere(message)
    }))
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
