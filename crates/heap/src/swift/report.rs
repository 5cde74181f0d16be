//! One question about a Swift process, and its answer.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use unspool_target::Target;

use super::allocations::{self, Allocation, CacheNode, Generic};
use super::arrays::{self, Array};
use super::concurrency::{self, Concurrency};
use super::conformances::{self, Conformance};
use super::{Error, Object, runtime};
use crate::allocators::Allocators;
use crate::census::{Block, Census};
use crate::code::{self, Code};
use crate::reader::Reader;
use crate::snapshot;
use crate::steady::{self, Reading};
use crate::types::{Languages, Types};
use crate::usage::Problem;

/// Whether to show where each piece of metadata was allocated, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backtraces {
    /// Not at all.
    None,
    /// Each on one line.
    OneLine,
    /// A line for each frame.
    Long,
}

/// How to write the names of types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// As in the source.
    Plain,
    /// As in symbols, where that can be done.
    Mangled,
}

/// What to find out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// The protocol conformance cache.
    Conformances,
    /// Every allocation of metadata.
    RawMetadata(Backtraces),
    /// The bytes of metadata, by tag.
    RawSummary,
    /// The metadata of each instance of a generic type.
    GenericMetadata(Backtraces, Spelling),
    /// The bytes of generic metadata, by type.
    GenericSummary(Spelling),
    /// The entries of the metadata caches.
    CacheNodes,
    /// The arrays in the heap.
    Arrays,
    /// Tasks and actors.
    Concurrency,
}

/// What a Swift process held at one moment.
#[derive(Debug, Serialize)]
pub struct Report {
    /// How long a live process was held still.
    #[serde(skip)]
    pub held: Option<Duration>,
    #[serde(skip)]
    pub(super) backtraces: Backtraces,
    version: u32,
    pid: u32,
    #[serde(flatten)]
    pub(super) body: Body,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Body {
    Conformances(Vec<Conformance>),
    Allocations(Vec<Allocation>),
    Metadata(Vec<Generic>),
    Summary(Vec<Total>),
    Nodes(Vec<CacheNode>),
    Arrays(Vec<Array>),
    #[serde(untagged)]
    Concurrency(Concurrency),
}

#[derive(Debug, Serialize)]
pub(super) struct Total {
    pub name: Option<String>,
    pub count: u64,
    pub bytes: u64,
}

impl Report {
    /// Holds `target` still and reads what `request` asks for.
    pub fn take(target: &mut Target, request: Request) -> Result<Self, Error> {
        runtime::check(target)?;
        let backtraces = match request {
            Request::RawMetadata(style) | Request::GenericMetadata(style, _) => style,
            _ => Backtraces::None,
        };
        let read = |target: &Target, problems: &mut Vec<Problem>| {
            Body::read(&Reader::new(target), request, backtraces != Backtraces::None, problems)
        };
        let Reading { value: mut body, problems, held } = steady::read(target, read)?;
        snapshot::warn(&problems);
        code::name_all(target, body.code().into_iter());
        Ok(Self { held, backtraces, version: 1, pid: target.pid, body })
    }

    /// Writes it on one line.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        unspool_profile::text::write_json(out, self)
    }
}

impl Body {
    fn read<'a>(
        reader: &'a Reader<'a>,
        request: Request,
        with_backtraces: bool,
        problems: &mut Vec<Problem>,
    ) -> Result<Self, Error> {
        let all = || allocations::read(reader, with_backtraces);
        let generics = |spelling| allocations::generics(reader, &all()?, spelling);
        Ok(match request {
            Request::Conformances => Self::Conformances(conformances::read(reader, problems)?),
            Request::RawMetadata(_) => Self::Allocations(all()?),
            Request::RawSummary => {
                Self::summary(all()?.iter().map(|a| (a.tag_name.map(str::to_owned), a.size)))
            }
            Request::GenericMetadata(_, spelling) => Self::Metadata(generics(spelling)?),
            Request::GenericSummary(spelling) => Self::summary(
                generics(spelling)?.into_iter().filter_map(|g| Some((g.name, g.allocation?.size))),
            ),
            Request::CacheNodes => Self::Nodes(allocations::cache_nodes(reader, all()?)),
            Request::Arrays => Self::Arrays(arrays::read(reader, &objects(reader, problems)?)),
            Request::Concurrency => {
                Self::Concurrency(concurrency::read(reader, &objects(reader, problems)?)?)
            }
        })
    }

    fn summary(sizes: impl Iterator<Item = (Option<String>, u16)>) -> Self {
        let mut sums = BTreeMap::<_, (u64, u64)>::new();
        for (name, size) in sizes {
            let (count, bytes) = sums.entry(name).or_default();
            (*count, *bytes) = (*count + 1, *bytes + u64::from(size));
        }
        let total = |(name, (count, bytes))| Total { name, count, bytes };
        let mut totals: Vec<_> = sums.into_iter().map(total).collect();
        totals.sort_by_key(|total| Reverse(total.bytes));
        Self::Summary(totals)
    }

    fn code(&mut self) -> Vec<&mut Code> {
        fn frames(allocation: &mut Allocation) -> impl Iterator<Item = &mut Code> {
            allocation.backtrace.iter_mut().flatten()
        }
        match self {
            Self::Allocations(all) => all.iter_mut().flat_map(frames).collect(),
            Self::Metadata(all) => all
                .iter_mut()
                .flat_map(|generic| &mut generic.allocation)
                .flat_map(frames)
                .collect(),
            Self::Concurrency(all) => (all.tasks.iter_mut())
                .flat_map(|task| task.async_backtrace.iter_mut().chain([&mut task.resume_function]))
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// The blocks of a known type, in order of address.
fn objects<'a>(
    reader: &'a Reader<'a>,
    problems: &mut Vec<Problem>,
) -> Result<Vec<Object>, crate::Error> {
    let types = Types::new(reader, Languages { swift: true, python: None });
    let mut census = Census { types, keeps_blocks: true };
    let heap = Allocators::find(reader.target).walk(reader, &mut census, problems)?;
    let object = |block: &Block| {
        let metadata = block.type_id().and_then(|_| reader.word(block.address))?;
        Some(Object { address: block.address, size: block.size(), metadata })
    };
    Ok(heap.found.blocks.iter().filter_map(object).collect())
}
