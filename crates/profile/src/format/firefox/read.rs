//! The Firefox files that unspool wrote.

use std::time::{Duration, UNIX_EPOCH};

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::schema::{EXTENSION_VERSION, Extension, Lib, PROCESSED_VERSION, Stacks, Tables};
use crate::input::Budget;
use crate::model::placeholder;
use crate::{
    Definition, Ending, Frame, FrameId, Kind, LabelsId, Metric, Module, ModuleId, Profile,
    ReadError, Sampling, StackId, Timeline, Unit,
};

#[derive(Deserialize)]
struct Header {
    meta: Option<Meta>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    preprocessed_profile_version: Option<u32>,
    #[serde(default)]
    categories: Vec<Category>,
    unspool: Option<Extension>,
}

#[derive(Deserialize)]
struct Category {
    name: String,
}

#[derive(Deserialize)]
struct Body {
    libs: Vec<Lib>,
    threads: Vec<Tables>,
}

pub(super) fn damaged(cause: impl ToString) -> ReadError {
    ReadError::damaged("Firefox Profiler", cause)
}

pub(super) fn row<T>(column: &[T], index: usize) -> Result<&T, ReadError> {
    column.get(index).ok_or_else(|| damaged(format!("a table lacks row {index}")))
}

pub fn read(text: &str, limit: u64) -> Result<Profile, ReadError> {
    let Header { meta } = serde_json::from_str(text).map_err(|e| ReadError::damaged("JSON", e))?;
    let meta = meta.ok_or(ReadError::Foreign("JSON, but no profile"))?;
    let extension = match meta.unspool {
        Some(Extension { version, .. }) if version > EXTENSION_VERSION => {
            return Err(ReadError::TooNew(version));
        }
        Some(extension) if meta.preprocessed_profile_version == Some(PROCESSED_VERSION) => {
            extension
        }
        _ => return super::samply::read(text, meta.preprocessed_profile_version, limit),
    };
    let Body { libs, threads } = serde_json::from_str(text).map_err(damaged)?;

    let mut profile = header(&extension)?;
    let module = |(index, lib): (usize, Lib)| {
        let by_file_offset = extension.libs_by_file_offset.contains(&index);
        let base = extension.lib_bases.get(index).copied().unwrap_or(0);
        let (path, build_id) = (lib.path, lib.code_id);
        profile.insert_module(Module { path, build_id, by_file_offset, base })
    };
    let mut reader = Reader {
        modules: libs.into_iter().enumerate().map(module).collect(),
        kinds: meta.categories.iter().map(|category| Kind::from_name(&category.name)).collect(),
        label_sets: (extension.label_sets.iter())
            .map(|set| profile.add_labels(set.iter().map(|(key, value)| (&**key, &**value))))
            .collect(),
        budget: Budget::new(limit),
        profile,
    };
    threads.iter().try_for_each(|thread| reader.thread(thread))?;
    Ok(reader.profile)
}

fn header(extension: &Extension) -> Result<Profile, ReadError> {
    if extension.decimals > Metric::MAX_DECIMALS {
        return Err(damaged("its values have too many decimals"));
    }
    let metric = Metric::new(&extension.metric, Unit::from_name(&extension.unit));
    let mut profile = Profile::new([Metric { decimals: extension.decimals, ..metric }]);
    let time = |nanos: Option<u64>| nanos.filter(|&nanos| nanos > 0).map(Duration::from_nanos);
    profile.title.clone_from(&extension.title);
    profile.notes.clone_from(&extension.notes);
    profile.start = time(extension.start_nanos).map(|since| UNIX_EPOCH + since);
    profile.period = time(extension.period_nanos);
    profile.duration = time(extension.duration_nanos);
    profile.timeline = time(extension.bucket_nanos).map(Timeline::with_width);
    profile.whole_run = extension.whole_run;
    profile.ending = extension.ending.as_deref().and_then(Ending::from_code);
    profile.sampling = (extension.sampling).map(|[lost, walks, walks_in_kernel]| Sampling {
        lost,
        walks,
        walks_in_kernel,
    });
    Ok(profile)
}

struct Reader {
    profile: Profile,
    modules: Vec<ModuleId>,
    kinds: Vec<Kind>,
    label_sets: Vec<LabelsId>,
    budget: Budget,
}

impl Reader {
    fn thread(&mut self, tables: &Tables) -> Result<(), ReadError> {
        let frames = (0..tables.frame_table.func.len()).map(|index| self.frame(tables, index));
        let frames: Vec<_> = frames.collect::<Result<_, _>>()?;
        let mut stacks = FxHashMap::default();
        for (index, &leaf) in tables.samples.stack.iter().enumerate() {
            let stack = match stacks.get(&leaf) {
                Some(&stack) => stack,
                None => *stacks.entry(leaf).or_insert(self.stack(tables, &frames, leaf)?),
            };
            let labels = *row(&self.label_sets, *row(&tables.unspool.labels, index)?)?;
            let value = *row(&tables.unspool.value, index)?;
            let sample = self.profile.add_sample(stack, labels, &[value]);
            if let Some(timeline) = &mut self.profile.timeline {
                let time = (row(&tables.samples.time, index)? * 1e6).round() as u64;
                timeline.add(Duration::from_nanos(time), sample, value.unsigned_abs());
            }
        }
        Ok(())
    }

    fn frame(&mut self, tables: &Tables, index: usize) -> Result<FrameId, ReadError> {
        let Tables { frame_table: frames, func_table: funcs, string_array: strings, .. } = tables;
        let func = frames.func[index];
        let module = match usize::try_from(*row(&funcs.resource, func)?) {
            Ok(resource) => Some(*row(&self.modules, *row(&tables.resource_table.lib, resource)?)?),
            Err(_) => None,
        };
        let base = module.map_or(0, |id| self.profile.module(id).base);
        let address = u64::try_from(*row(&frames.address, index)?).ok();
        let address = address.and_then(|relative| relative.checked_add(base));
        let unnamed = placeholder(module.map(|id| self.profile.module(id)), address);
        let file = row(&funcs.file_name, func)?.map(|file| row(strings, file)).transpose()?;
        let defined_in = funcs.unspool_defined_in.get(func).copied().flatten();
        let definition = Definition {
            file: defined_in.map(|file| row(strings, file)).transpose()?.map(String::as_str),
            line: *row(&funcs.line_number, func)?,
        };
        Ok(self.profile.add_frame(Frame {
            definition,
            function: Some(&**row(strings, *row(&funcs.name, func)?)?)
                .filter(|&name| name != unnamed),
            file: file.map(String::as_str),
            line: *row(&frames.line, index)?,
            inlined: *row(&frames.inline_depth, index)? > 0,
            kind: *row(&self.kinds, *row(&frames.category, index)?)?,
            module,
            address,
        }))
    }

    fn stack(
        &mut self,
        tables: &Tables,
        frames: &[FrameId],
        leaf: usize,
    ) -> Result<StackId, ReadError> {
        let Stacks { prefix, frame, .. } = &tables.stack_table;
        let stack = stack_at(Some(leaf), (prefix, frame), frames)?;
        self.budget.spend::<FrameId>(stack.len())?;
        Ok(self.profile.add_stack(stack, None))
    }
}

/// The frames of the stack at row `leaf` of a table with these two columns, root first.
pub(super) fn stack_at(
    leaf: Option<usize>,
    (prefix, frame): (&[Option<usize>], &[usize]),
    frames: &[FrameId],
) -> Result<Vec<FrameId>, ReadError> {
    let (mut stack, mut next) = (Vec::new(), leaf);
    while let Some(index) = next {
        stack.push(*row(frames, *row(frame, index)?)?);
        next = *row(prefix, index)?;
        if next >= Some(index) {
            return Err(damaged("a stack comes before its caller"));
        }
    }
    stack.reverse();
    Ok(stack)
}
