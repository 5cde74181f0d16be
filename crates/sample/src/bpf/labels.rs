//! The labels that a program gives its own work. See `bpf/labels.h`.

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use rustc_hash::FxHashMap;
use unspool_runtimes::LabelPlace;
use unspool_unwind::AddressSpace;
use zerocopy::{FromBytes, IntoBytes};

use crate::shared::{Label, LabelSource};

/// Tells the kernel which processes have labels.
pub struct Labelled {
    map: MapHandle,
    published: FxHashMap<u32, LabelPlace>,
}

impl Labelled {
    pub fn new(map: MapHandle) -> Self {
        Self { map, published: FxHashMap::default() }
    }

    pub fn publish(&mut self, pid: u32, space: &AddressSpace) {
        let Some(place) = unspool_runtimes::label_place(space) else { return self.forget(pid) };
        if self.published.insert(pid, place) != Some(place) {
            let LabelPlace { current, labels, is_list } = place;
            let source = LabelSource { current, labels, is_list: is_list.into() };
            // If the map is full, this process's samples have no labels.
            let _ = self.map.update(pid.as_bytes(), source.as_bytes(), MapFlags::ANY);
        }
    }

    pub fn forget(&mut self, pid: u32) {
        if self.published.remove(&pid).is_some() {
            let _ = self.map.delete(pid.as_bytes());
        }
    }
}

/// The keys and values at the end of a sample. A text that did not fit ends in `…`.
pub fn parse(bytes: &[u8]) -> Vec<(String, String)> {
    let text = |bytes: &[u8], length: u32| match bytes.get(..length as usize) {
        Some(whole) => String::from_utf8_lossy(whole).into_owned(),
        None => format!("{}…", String::from_utf8_lossy(bytes).trim_end_matches('\u{fffd}')),
    };
    let labels = bytes.chunks(size_of::<Label>()).filter_map(|it| Label::read_from_bytes(it).ok());
    labels.map(|it| (text(&it.key, it.key_length), text(&it.value, it.value_length))).collect()
}
