//! The messages of `perftools.profiles`. Every `i64` that names something is an index into `strings`.

use prost::Message;

/// The layout of [`Extension`]. New fields do not change it; a new meaning for an old one does.
pub const EXTENSION_VERSION: u32 = 1;

/// The number of the field `samples`.
pub const SAMPLES_FIELD: u32 = 2;

#[derive(Message)]
pub struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub functions: Vec<Function>,
    /// Bytes, since not every tool writes valid UTF-8.
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub strings: Vec<Vec<u8>>,
    #[prost(int64, tag = "9")]
    pub time_nanos: i64,
    #[prost(int64, tag = "10")]
    pub duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    pub period: i64,
    #[prost(int64, repeated, tag = "13")]
    pub comments: Vec<i64>,
    #[prost(int64, tag = "14")]
    pub default_sample_type: i64,
    /// A tool that rewrites the file drops this field, so its indices never go stale.
    #[prost(message, optional, tag = "7570")]
    pub extension: Option<Extension>,
}

#[derive(Message)]
pub struct ValueType {
    #[prost(int64, tag = "1")]
    pub name: i64,
    #[prost(int64, tag = "2")]
    pub unit: i64,
}

#[derive(Message)]
pub struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    pub location_ids: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<Label>,
}

#[derive(Message)]
pub struct Label {
    #[prost(int64, tag = "1")]
    pub key: i64,
    #[prost(int64, tag = "2")]
    pub text: i64,
    #[prost(int64, tag = "3")]
    pub number: i64,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub memory_start: u64,
    #[prost(uint64, tag = "3")]
    pub memory_limit: u64,
    #[prost(uint64, tag = "4")]
    pub file_offset: u64,
    #[prost(int64, tag = "5")]
    pub filename: i64,
    #[prost(int64, tag = "6")]
    pub build_id: i64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_filenames: bool,
    #[prost(bool, tag = "9")]
    pub has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    pub has_inline_frames: bool,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    /// Innermost first: each was inlined into the next.
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<Line>,
}

#[derive(Message)]
pub struct Line {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    #[prost(int64, tag = "2")]
    pub line: i64,
}

#[derive(Message)]
pub struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int64, tag = "2")]
    pub name: i64,
    #[prost(int64, tag = "3")]
    pub system_name: i64,
    #[prost(int64, tag = "4")]
    pub filename: i64,
    #[prost(int64, tag = "5")]
    pub start_line: i64,
}

/// What the model holds and pprof has no place for.
#[derive(Message)]
pub struct Extension {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(string, tag = "2")]
    pub title: String,
    #[prost(string, repeated, tag = "3")]
    pub notes: Vec<String>,
    /// The name of each function's kind, in the order of `functions`.
    #[prost(int64, repeated, tag = "4")]
    pub function_kinds: Vec<i64>,
    /// Each function's name without the label that tells it from its namesakes, in that order.
    #[prost(int64, repeated, tag = "20")]
    pub function_names: Vec<i64>,
    /// The file that defines each function, in that order.
    #[prost(int64, repeated, tag = "21")]
    pub function_files: Vec<i64>,
    /// The ELF address of each mapping's first segment, in the order of `mappings`.
    #[prost(uint64, repeated, tag = "22")]
    pub mapping_bases: Vec<u64>,
    /// The mappings whose locations hold ELF addresses.
    #[prost(uint64, repeated, tag = "5")]
    pub elf_address_mappings: Vec<u64>,
    #[prost(message, optional, tag = "6")]
    pub sampling: Option<Sampling>,
    #[prost(message, optional, tag = "7")]
    pub timeline: Option<Timeline>,
    #[prost(bool, tag = "8")]
    pub whole_run: bool,
    #[prost(string, optional, tag = "9")]
    pub ending: Option<String>,
}

#[derive(Message)]
pub struct Sampling {
    #[prost(uint64, tag = "1")]
    pub lost: u64,
    #[prost(uint64, tag = "2")]
    pub walks: u64,
    #[prost(uint64, tag = "3")]
    pub walks_in_kernel: u64,
}

/// Its cells are three columns of equal length.
#[derive(Message)]
pub struct Timeline {
    #[prost(uint64, tag = "1")]
    pub bucket_nanos: u64,
    #[prost(uint32, repeated, tag = "2")]
    pub buckets: Vec<u32>,
    /// Indices into `samples`.
    #[prost(uint32, repeated, tag = "3")]
    pub samples: Vec<u32>,
    #[prost(uint64, repeated, tag = "4")]
    pub weights: Vec<u64>,
    /// The length of the stretches that `memory` has, if it has any.
    #[prost(uint64, optional, tag = "5")]
    pub memory_nanos: Option<u64>,
    /// The most bytes in use in each stretch.
    #[prost(uint64, repeated, tag = "6")]
    pub memory: Vec<u64>,
}
