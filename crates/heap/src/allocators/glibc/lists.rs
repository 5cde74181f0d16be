//! The singly linked lists of freed chunks, which look used to their neighbours.

use unspool_target::Target;

use super::{FLAGS, HEADER};
use crate::ranges::Ranges;
use crate::reader::ADDRESS_BITS;
use crate::usage::{Problem, ProblemKind};
use crate::window::Window;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Its links point to blocks.
    Tcache,
    /// Its links point to chunks.
    Fastbin,
}

#[derive(Clone, Copy, Debug)]
pub struct List {
    pub kind: Kind,
    /// Where `first` is stored.
    pub head: u64,
    pub first: u64,
    /// The size of all its chunks. A large bin of a tcache has several.
    pub size: Option<u64>,
}

/// A place in a list.
struct Cursor {
    list: List,
    /// The block that `next` was read from.
    from: u64,
    next: u64,
    steps: u64,
    /// The link at the last step that was a power of two. A loop comes back to it.
    landmark: u64,
}

impl Cursor {
    fn new(list: List) -> Self {
        Self { list, from: list.head, next: list.first, steps: 0, landmark: 0 }
    }

    fn chunk(&self) -> u64 {
        if self.list.kind == Kind::Tcache { self.next.wrapping_sub(HEADER) } else { self.next }
    }

    /// Moves past the next chunk, and returns it.
    fn step(&mut self, window: &mut Window, is_mangled: bool) -> Result<u64, ProblemKind> {
        let chunk = self.chunk();
        if self.next == self.landmark {
            return Err(ProblemKind::LoopingList);
        }
        if chunk > ADDRESS_BITS || !chunk.is_multiple_of(16) {
            return Err(ProblemKind::CorruptList);
        }
        let fits = |size: &u64| self.list.size.is_none_or(|own| own == size & !FLAGS);
        let link = window.word(chunk + 8).filter(fits).and_then(|_| window.word(chunk + HEADER));
        let link = link.ok_or(ProblemKind::CorruptList)?;
        self.steps += 1;
        if self.steps.is_power_of_two() {
            self.landmark = self.next;
        }
        self.from = chunk + HEADER;
        self.next = if is_mangled { link ^ (self.from >> 12) } else { link };
        Ok(chunk)
    }

    fn problem(&self, kind: ProblemKind) -> Problem {
        let (from, next) = (self.from, self.next);
        let name = if self.list.kind == Kind::Tcache { "tcache list" } else { "fastbin" };
        let message = match kind {
            ProblemKind::LoopingList => {
                format!("a {name} loops at the block at {from:#x}, as after a double free")
            }
            ProblemKind::Unreadable => format!(
                "a {name} leads to {next:#x}, which the core lacks; any later blocks in it count \
                 as in use"
            ),
            _ => format!(
                "a {name} is corrupt: {from:#x} links to {next:#x}; any later blocks in it count \
                 as in use"
            ),
        };
        kind.at(from, message)
    }
}

/// The addresses of the chunks in some lists, in order.
#[derive(Debug, Default)]
pub struct Cached(Vec<u64>);

impl Cached {
    pub fn follow(
        target: &Target,
        lists: Vec<List>,
        holes: &Ranges,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let (mut window, is_mangled) = (Window::new(target), is_mangled(target, &lists));
        let mut chunks = Vec::new();
        for mut cursor in lists.into_iter().map(Cursor::new) {
            while cursor.next != 0 {
                match cursor.step(&mut window, is_mangled) {
                    Ok(chunk) => chunks.push(chunk),
                    Err(kind) => {
                        let is_missing =
                            |at| holes.around(cursor.chunk().wrapping_add(at)).is_some();
                        let is_missing = is_missing(8) || is_missing(HEADER);
                        problems.push(cursor.problem(if is_missing {
                            ProblemKind::Unreadable
                        } else {
                            kind
                        }));
                        break;
                    }
                }
            }
        }
        chunks.sort_unstable();
        chunks.dedup();
        Self(chunks)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Those from `start` on.
    pub fn from(&self, start: u64) -> &[u64] {
        &self.0[self.0.partition_point(|&chunk| chunk < start)..]
    }
}

/// Whether `lists` use safe-linking.
pub fn is_mangled(target: &Target, lists: &[List]) -> bool {
    let mut window = Window::new(target);
    sound_links(&mut window, lists, true) >= sound_links(&mut window, lists, false)
}

/// How many of the first links make sense with safe-linking, or without it.
fn sound_links(window: &mut Window, lists: &[List], is_mangled: bool) -> u64 {
    let score = |list: &List| {
        let mut cursor = Cursor::new(*list);
        while cursor.next != 0 && cursor.steps < 8 && cursor.step(window, is_mangled).is_ok() {}
        cursor.steps + u64::from(cursor.next == 0)
    };
    lists.iter().take(32).map(score).sum()
}
