//! The files and lines in a portable PDB. The rest of it, such as embedded sources, is not kept.

use std::sync::Arc;

use super::bytes::{Compressed, FileBytes, Reads};
use super::metadata::Metadata;
use super::schema::{DOCUMENTS, METHOD_LINES};

const MAX_PATH_BYTES: usize = 4096;
/// Rows can share a blob, so a small file could otherwise fill any amount of memory.
const MAX_KEPT_BYTES: usize = 24 << 20;

pub struct Pdb {
    documents: Vec<Arc<str>>,
    /// For each method, its document, and where its part of `points` ends.
    methods: Vec<(u32, u32)>,
    points: Vec<u8>,
}

/// The start of a statement.
#[derive(Clone)]
pub struct Point {
    /// In its method's IL.
    pub offset: u32,
    pub file: Arc<str>,
    pub line: u32,
}

impl Pdb {
    /// An error ends the sentence "the PDB is not used:".
    pub fn parse(file: &[u8], id: &[u8; 20]) -> Result<Self, &'static str> {
        const DAMAGED: &str = "it is damaged";
        if !file.starts_with(b"BSJB") {
            return Err("it is not a portable PDB");
        }
        let memory = &FileBytes(file);
        let metadata = Metadata::open(memory, 0).ok_or(DAMAGED)?;
        if metadata.pdb.and_then(|stream| memory.array_at(stream)).ok_or(DAMAGED)? != *id {
            return Err("it is from another build of the assembly");
        }
        let column = |table, column| metadata.column(memory, table, column).ok_or(DAMAGED);
        let mut room = MAX_KEPT_BYTES;
        let mut keep = |bytes| -> Result<(), &'static str> {
            room = room.checked_sub(bytes).ok_or("it has too many lines")?;
            Ok(())
        };
        let mut pdb = Self { documents: Vec::new(), methods: Vec::new(), points: Vec::new() };
        for name in column(DOCUMENTS, 0)? {
            let (path, work) = document(&metadata, file, name).ok_or(DAMAGED)?;
            keep(work)?;
            pdb.documents.push(path.into());
        }
        for (document, points) in column(METHOD_LINES, 0)?.into_iter().zip(column(METHOD_LINES, 1)?)
        {
            let points = metadata.blob(file, points).ok_or(DAMAGED)?;
            keep(8 + points.len())?;
            pdb.points.extend(points);
            pdb.methods.push((document, pdb.points.len() as u32));
        }
        pdb.points.shrink_to_fit();
        Ok(pdb)
    }

    pub fn bytes(&self) -> usize {
        let paths: usize = self.documents.iter().map(|path| 32 + path.len()).sum();
        paths + 8 * self.methods.capacity() + self.points.len()
    }

    /// Those of the method in this row, in order of offset. Hidden ones are left out.
    pub fn points(&self, row: u32) -> Vec<Point> {
        self.decode(row as usize).unwrap_or_default()
    }

    fn decode(&self, row: usize) -> Option<Vec<Point>> {
        let (mut document, end) = *self.methods.get(row.checked_sub(1)?)?;
        let start = row.checked_sub(2).map_or(0, |before| self.methods[before].1);
        let mut numbers = Compressed(&self.points[start as usize..end as usize]);
        let _locals = numbers.unsigned()?;
        if document == 0 {
            document = numbers.unsigned()?;
        }
        // Each record has its distance from the last, its size in lines and columns, and its start.
        let (mut points, mut offset) = (Vec::<Point>::new(), None::<u32>);
        while let Some(step) = numbers.unsigned() {
            if step == 0 && offset.is_some() {
                document = numbers.unsigned()?;
                continue;
            }
            let offset = *offset.insert(offset.unwrap_or(0).checked_add(step)?);
            if (numbers.unsigned()?, numbers.unsigned()?) == (0, 0) {
                continue;
            }
            let line = match points.last() {
                Some(last) => last.line.checked_add_signed(numbers.signed()?)?,
                None => numbers.unsigned()?,
            };
            let _column = numbers.unsigned()?;
            let file = self.documents.get((document as usize).checked_sub(1)?)?.clone();
            points.push(Point { offset, file, line });
        }
        Some(points)
    }
}

/// A name is a separator and the blobs of its parts. It comes with the number of bytes it took.
fn document(metadata: &Metadata, file: &[u8], name: u32) -> Option<(String, usize)> {
    let name = metadata.blob(file, name).filter(|name| name.len() <= MAX_PATH_BYTES)?;
    let (&separator, parts) = name.split_first()?;
    let (mut parts, mut path, mut is_first) = (Compressed(parts), Vec::new(), true);
    while let Some(part) = parts.unsigned() {
        path.extend((!std::mem::take(&mut is_first) && separator != 0).then_some(separator));
        let part = metadata.blob(file, part)?;
        if path.len() + part.len() > MAX_PATH_BYTES {
            return None;
        }
        path.extend(part);
    }
    Some((String::from_utf8_lossy(&path).into_owned(), 32 + name.len() + path.len()))
}
