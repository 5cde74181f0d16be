//! The parts of the processed format that carry a profile. Tables are stored as columns.

use serde::{Deserialize, Serialize};

/// The version of the processed format. The Firefox Profiler upgrades it as it loads.
pub const PROCESSED_VERSION: u32 = 55;
/// The layout of the `unspool` fields. New fields do not change it; a new meaning for an old one does.
pub const EXTENSION_VERSION: u32 = 2;

/// What the model holds and the format has no place for.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Extension {
    pub version: u32,
    pub title: String,
    pub notes: Vec<String>,
    pub metric: String,
    pub unit: String,
    pub decimals: u32,
    pub start_nanos: Option<u64>,
    pub period_nanos: Option<u64>,
    pub duration_nanos: Option<u64>,
    /// Absent if the samples' times are made up, since the profile had no timeline.
    pub bucket_nanos: Option<u64>,
    pub whole_run: bool,
    pub ending: Option<String>,
    /// Samples lost, walks, and walks finished in the kernel.
    pub sampling: Option<[u64; 3]>,
    pub label_sets: Vec<Vec<(String, String)>>,
    /// The libraries whose frames give file offsets.
    pub libs_by_file_offset: Vec<usize>,
    /// For each library, the ELF address from which its frames' addresses count. Version 1 lacks
    /// them, and counts from zero.
    pub lib_bases: Vec<u64>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lib {
    pub path: String,
    pub code_id: Option<String>,
}

/// The tables of one track.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tables {
    pub samples: Samples,
    pub stack_table: Stacks,
    pub frame_table: Frames,
    pub func_table: Funcs,
    pub resource_table: Resources,
    pub string_array: Vec<String>,
    pub unspool: ExactSamples,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Samples {
    pub length: usize,
    pub weight_type: String,
    pub stack: Vec<usize>,
    /// In milliseconds.
    pub time: Vec<f64>,
    pub weight: Vec<f64>,
}

/// Further columns of [`Samples`].
#[derive(Default, Deserialize, Serialize)]
pub struct ExactSamples {
    pub value: Vec<i64>,
    pub labels: Vec<usize>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Stacks {
    pub length: usize,
    pub prefix: Vec<Option<usize>>,
    pub frame: Vec<usize>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Frames {
    pub length: usize,
    /// -1 where there is none.
    pub address: Vec<i64>,
    pub inline_depth: Vec<u32>,
    pub category: Vec<usize>,
    pub subcategory: Vec<usize>,
    pub func: Vec<usize>,
    pub native_symbol: Vec<()>,
    #[serde(rename = "innerWindowID")]
    pub inner_window_id: Vec<u32>,
    pub line: Vec<Option<u32>>,
    pub column: Vec<()>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Funcs {
    pub length: usize,
    pub name: Vec<usize>,
    #[serde(rename = "isJS")]
    pub is_js: Vec<bool>,
    #[serde(rename = "relevantForJS")]
    pub relevant_for_js: Vec<bool>,
    /// -1 where there is none.
    pub resource: Vec<i64>,
    pub file_name: Vec<Option<usize>>,
    pub line_number: Vec<Option<u32>>,
    pub column_number: Vec<()>,
    /// A column of unspool's own: the file that defines the function.
    #[serde(default)]
    pub unspool_defined_in: Vec<Option<usize>>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Resources {
    pub length: usize,
    pub lib: Vec<usize>,
    pub name: Vec<usize>,
    pub host: Vec<()>,
    #[serde(rename = "type")]
    pub kind: Vec<u32>,
}
