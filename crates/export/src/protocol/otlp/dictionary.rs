//! The tables that all profiles of a request share. Each entry is there once, and is used.

use std::borrow::Cow;

use rustc_hash::{FxBuildHasher, FxHashMap};
use unspool_profile::{FrameId, ModuleId, Profile, StackId};

use super::proto;

type IndexSet<T> = indexmap::IndexSet<T, FxBuildHasher>;

/// Entry 0 of each table stands for "none", so an index here is one less than in a request.
pub struct Dictionary<'a> {
    profile: &'a Profile,
    strings: IndexSet<Cow<'a, str>>,
    attributes: IndexSet<(&'a str, &'a str)>,
    stacks: IndexSet<StackId>,
    /// A frame, and those inlined into it.
    locations: IndexSet<&'a [FrameId]>,
    functions: IndexSet<proto::Function>,
    mappings: IndexSet<ModuleId>,
    /// The end of the addresses seen in each mapping.
    limits: FxHashMap<ModuleId, u64>,
}

fn index<T: std::hash::Hash + Eq>(table: &mut IndexSet<T>, entry: T) -> i32 {
    table.insert_full(entry).0 as i32 + 1
}

fn table<T: Default>(entries: impl IntoIterator<Item = T>) -> Vec<T> {
    std::iter::once(T::default()).chain(entries).collect()
}

impl<'a> Dictionary<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            strings: IndexSet::default(),
            attributes: IndexSet::default(),
            stacks: IndexSet::default(),
            locations: IndexSet::default(),
            functions: IndexSet::default(),
            mappings: IndexSet::default(),
            limits: FxHashMap::default(),
        }
    }

    pub fn value_type(&mut self, name: &'a str, unit: &'a str) -> proto::ValueType {
        proto::ValueType { name: self.string(name.into()), unit: self.string(unit.into()) }
    }

    pub fn attribute(&mut self, key: &'a str, value: &'a str) -> i32 {
        index(&mut self.attributes, (key, value))
    }

    pub fn stack(&mut self, stack: StackId) -> i32 {
        index(&mut self.stacks, stack)
    }

    /// Each table is complete once those that refer to it are written.
    pub fn finish(mut self) -> proto::Dictionary {
        use std::mem::take;
        let stacks = table(take(&mut self.stacks).into_iter().map(|id| self.write_stack(id)));
        let locations = table(take(&mut self.locations).into_iter().map(|at| self.location(at)));
        let mappings = table(take(&mut self.mappings).into_iter().map(|id| self.mapping(id)));
        let attributes = table(take(&mut self.attributes).into_iter().map(|(key, value)| {
            proto::Attribute { key: self.string(key.into()), value: Some(any_value(key, value)) }
        }));
        let functions = table(self.functions);
        let strings = table(self.strings.into_iter().map(Cow::into_owned));
        let links = table([]);
        proto::Dictionary { mappings, locations, functions, links, strings, attributes, stacks }
    }

    fn string(&mut self, text: Cow<'a, str>) -> i32 {
        if text.is_empty() { 0 } else { index(&mut self.strings, text) }
    }

    fn write_stack(&mut self, stack: StackId) -> proto::Stack {
        let profile = self.profile;
        let place = |id| (profile.frame(id).module, profile.frame(id).address);
        let is_inlined = |&outer: &FrameId, &inner: &FrameId| {
            profile.frame(inner).inlined && place(inner) == place(outer)
        };
        let locations = profile.stack(stack).chunk_by(is_inlined).rev();
        proto::Stack { locations: locations.map(|at| index(&mut self.locations, at)).collect() }
    }

    fn location(&mut self, frames: &[FrameId]) -> proto::Location {
        let outermost = self.profile.frame(frames[0]);
        let address = outermost.address.unwrap_or(0);
        let mapping = outermost.module.map_or(0, |module| {
            let limit = self.limits.entry(module).or_default();
            *limit = address.saturating_add(1).max(*limit);
            index(&mut self.mappings, module)
        });
        let frame_type = outermost.kind.facts().otlp_type;
        proto::Location {
            mapping,
            address,
            lines: frames.iter().rev().map(|&frame| self.line(frame)).collect(),
            attributes: vec![self.attribute("profile.frame.type", frame_type)],
        }
    }

    fn line(&mut self, id: FrameId) -> proto::Line {
        let frame = self.profile.frame(id);
        let name = self.string(self.profile.name(id));
        let filename = self.string(frame.file.unwrap_or_default().into());
        let start_line = frame.definition.line.unwrap_or(0).into();
        let function = index(&mut self.functions, proto::Function { name, filename, start_line });
        proto::Line { function, line: frame.line.unwrap_or(0).into() }
    }

    /// One mapping at address zero stands for a file in every process.
    fn mapping(&mut self, id: ModuleId) -> proto::Mapping {
        let module = self.profile.module(id);
        let build_id = module.build_id.as_deref();
        let build_id = build_id.map(|id| self.attribute("process.executable.build_id.gnu", id));
        proto::Mapping {
            memory_limit: self.limits[&id],
            filename: self.string(module.path.as_str().into()),
            attributes: build_id.into_iter().collect(),
        }
    }
}

/// An attribute's value, with the type that the semantic conventions give it.
pub fn any_value(key: &str, text: &str) -> proto::AnyValue {
    let number = text.parse().ok().filter(|_| matches!(key, "process.pid" | "thread.id"));
    let value = number.map_or_else(|| proto::Value::Text(text.to_owned()), proto::Value::Number);
    proto::AnyValue { value: Some(value) }
}
