//! The stacks of one track, as the format's tables.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::schema::{Frames, Funcs, Resources, Stacks, Tables};
use crate::model::IndexSet;
use crate::{FrameId, Kind, ModuleId, Profile, StackId};

const LIBRARY_RESOURCE: u32 = 1;

/// Gives each distinct entry of each table a row.
pub struct TableBuilder<'a> {
    profile: &'a Profile,
    rows: FxHashMap<StackId, usize>,
    /// A prefix and a frame.
    stacks: IndexSet<(Option<usize>, usize)>,
    /// A frame and how deeply it is inlined.
    frames: IndexSet<(FrameId, u32)>,
}

impl<'a> TableBuilder<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            rows: FxHashMap::default(),
            stacks: IndexSet::default(),
            frames: IndexSet::default(),
        }
    }

    /// The row of a stack's leaf.
    pub fn stack(&mut self, stack: StackId) -> usize {
        *self.rows.entry(stack).or_insert_with(|| {
            let (mut row, mut depth) = (None, 0);
            for &frame in self.profile.stack(stack) {
                depth = if self.profile.frame(frame).inlined { depth + 1 } else { 0 };
                row = Some(
                    self.stacks.insert_full((row, self.frames.insert_full((frame, depth)).0)).0,
                );
            }
            row.unwrap_or(0)
        })
    }

    /// Every table but that of the samples.
    pub fn finish(self) -> Tables {
        let profile = self.profile;
        let mut strings = IndexSet::<Cow<'_, str>>::default();
        let mut string = |text| strings.insert_full(text).0;
        let mut modules = IndexSet::<ModuleId>::default();
        let mut funcs =
            IndexSet::<(usize, Option<usize>, i64, Kind, Option<usize>, Option<u32>)>::default();

        let length = self.frames.len();
        let mut frame_table = Frames {
            length,
            subcategory: vec![0; length],
            native_symbol: vec![(); length],
            inner_window_id: vec![0; length],
            column: vec![(); length],
            ..Frames::default()
        };
        for (id, depth) in self.frames {
            let frame = profile.frame(id);
            let (name, file) =
                (string(profile.name(id)), frame.file.map(|file| string(file.into())));
            let resource = frame.module.map_or(-1, |module| modules.insert_full(module).0 as i64);
            let defined_in = frame.definition.file.map(|file| string(file.into()));
            let func = (name, file, resource, frame.kind, defined_in, frame.definition.line);
            frame_table.func.push(funcs.insert_full(func).0);
            let base = frame.module.map_or(0, |module| profile.module(module).base);
            let address = frame.address.and_then(|at| at.checked_sub(base)?.try_into().ok());
            frame_table.address.push(address.unwrap_or(-1));
            frame_table.inline_depth.push(depth);
            frame_table.category.push(frame.kind as usize);
            frame_table.line.push(frame.line);
        }
        Tables {
            frame_table,
            stack_table: Stacks {
                length: self.stacks.len(),
                prefix: self.stacks.iter().map(|stack| stack.0).collect(),
                frame: self.stacks.iter().map(|stack| stack.1).collect(),
            },
            func_table: Funcs {
                length: funcs.len(),
                name: funcs.iter().map(|func| func.0).collect(),
                file_name: funcs.iter().map(|func| func.1).collect(),
                resource: funcs.iter().map(|func| func.2).collect(),
                // The "script" filter then shows Python and Lua alone.
                is_js: funcs.iter().map(|func| func.3.is_script()).collect(),
                relevant_for_js: vec![false; funcs.len()],
                unspool_defined_in: funcs.iter().map(|func| func.4).collect(),
                line_number: funcs.iter().map(|func| func.5).collect(),
                column_number: vec![(); funcs.len()],
            },
            resource_table: Resources {
                length: modules.len(),
                lib: modules.iter().map(|module| module.index()).collect(),
                name: modules
                    .iter()
                    .map(|&m| string(profile.module(m).file_name().into()))
                    .collect(),
                host: vec![(); modules.len()],
                kind: vec![LIBRARY_RESOURCE; modules.len()],
            },
            string_array: strings.into_iter().map(Cow::into_owned).collect(),
            ..Tables::default()
        }
    }
}
