//! Source text and instructions, as `viewer/src/code.js` reads them.

use serde_json::{Value, json};

use crate::analysis::Functions;
use crate::text::{outline, printable};
use crate::{Excerpt, Instruction, Listing, Profile};

/// Each function's listing by its number, or null if the page is to hold none.
pub fn json(profile: &Profile, functions: &Functions<'_>) -> Value {
    let Some(listings) = &profile.listings else { return Value::Null };
    let numbered = functions
        .iter()
        .enumerate()
        .filter_map(|(number, (name, _))| Some((number.to_string(), listing(listings.get(name)?))));
    Value::Object(numbered.collect())
}

fn listing(Listing { excerpts, instructions, remarks }: &Listing) -> Value {
    let excerpt = |Excerpt { file, first, lines }: &Excerpt| {
        json!([printable(file), first, Vec::from_iter(lines.iter().map(|line| printable(line)))])
    };
    let instruction = |(index, it): (usize, &Instruction)| {
        let previous = index.checked_sub(1).map(|index| &instructions[index]);
        let follows_gap = previous.is_some_and(|last| last.address + last.length != it.address);
        // A line is named by its excerpt, which spares repeating the path.
        let line = it.line.as_ref().and_then(|(file, line)| {
            let has = |it: &Excerpt| {
                it.file == *file && (it.first..it.first + it.lines.len() as u32).contains(line)
            };
            Some((excerpts.iter().position(has)?, line))
        });
        let inlined = it.inlined.as_deref().map(|name| printable(&outline(name)).into_owned());
        json!([format!("{:x}", it.address), printable(&it.text), line, inlined, follows_gap])
    };
    json!({
        "excerpts": Value::from_iter(excerpts.iter().map(excerpt)),
        "instructions": Value::from_iter(instructions.iter().enumerate().map(instruction)),
        "remarks": Vec::from_iter(remarks.iter().map(|remark| printable(remark))),
    })
}
