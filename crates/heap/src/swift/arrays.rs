//! The buffers of arrays.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Names, Object};
use crate::reader::Reader;
use crate::usage::Hex;

#[derive(Debug, Serialize)]
pub struct Array {
    pub address: Hex,
    pub size: u64,
    pub count: u64,
    pub is_class: bool,
    pub element: Option<String>,
}

pub fn read(reader: &Reader, objects: &[Object]) -> Vec<Array> {
    let (mut names, mut elements) = (Names::new(reader), FxHashMap::default());
    let array = |object: &Object| {
        let metadata = object.metadata;
        let element = (*elements.entry(metadata).or_insert_with(|| names.array_element(metadata)))?;
        Some(Array {
            address: Hex(object.address),
            size: object.size,
            count: reader.word(object.address + 16)?,
            is_class: names.is_reference(element),
            element: names.of_type(element),
        })
    };
    objects.iter().filter_map(array).collect()
}
