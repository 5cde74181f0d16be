//! A program runs whatever its symbols, sections and unwind information say.

use std::cell::Cell;

use unspool_testkit::{Scratch, damaged};

use super::*;

/// Checks what the tool relies on, and returns the number of spans.
fn spans(path: &Path) -> usize {
    let mut catalog = Catalog::new(Arc::default(), vec!["*o*".parse().unwrap()]);
    let id = catalog.open(std::process::id(), path, path.metadata().unwrap().ino());
    let starts = Vec::from_iter(catalog.object(id).layout.spans.iter().map(|span| span.start));
    assert!(starts[0] == 0 && starts.is_sorted_by(|a, b| a < b), "{starts:?}");
    let locations = Vec::from_iter(starts.iter().map(|&start| Location::new(id, start)));
    catalog.look_up(locations.iter().copied());
    for at in locations {
        assert_eq!(catalog.function(catalog.function_at(at)).entry.object(), id);
    }
    starts.len()
}

#[test]
fn a_damaged_file_still_has_a_function_at_each_offset() {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 -g $W/count/reload.c -o program");
    let path = scratch.path("program");
    let (sound, sound_spans) = (std::fs::read(&path).unwrap(), spans(&path));
    let has_mattered = Cell::new(false);
    damaged(&sound, 256, |bytes| {
        scratch.write("program", bytes);
        has_mattered.set(spans(&path) != sound_spans || has_mattered.get());
    });
    assert!(has_mattered.get(), "the damage never reached anything that is read");
}
