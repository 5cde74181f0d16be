//! Where each version of CPython keeps what `walk.h` reads.

use unspool_binary::Elf;
use zerocopy::{FromBytes, FromZeros};

use crate::types::python::PYTHON_FRAME_BYTES;
pub use crate::types::python::PythonLayout as Layout;

impl Layout {
    /// The layout of the CPython in `elf`, or what to call a version that is not known.
    pub fn of(elf: &Elf) -> Result<Self, String> {
        let it = Self::of_version(elf)?;
        // Up to 3.10, a frame's position is a 32-bit number.
        let position = it.frame_instruction + if it.minor_version <= 10 { 4 } else { 8 };
        let ends =
            [it.frame_previous + 8, it.frame_code + 8, it.frame_owner + 1, it.frame_copy + 4];
        let frame_bytes = ends.into_iter().fold(position, u64::max);
        let fits = frame_bytes <= PYTHON_FRAME_BYTES.into();
        fits.then_some(Self { frame_bytes, ..it }).ok_or_else(|| "this build of Python".to_owned())
    }

    fn of_version(elf: &Elf) -> Result<Self, String> {
        let symbol = |name| elf.find_symbol(name);
        let contents = |name| elf.bytes_at(symbol(name)?.address());
        let Some(&[release, _, minor, major]) =
            contents("Py_Version").and_then(<[u8]>::first_chunk)
        else {
            // Each of these functions is new in its version.
            return match (symbol("Py_NewRef"), symbol("PyCMethod_New")) {
                (Some(_), _) => Ok(Self::of_3_10()),
                (None, Some(_)) => Ok(Self::of_3_9()),
                (None, None) => Err("Python 3.8 or older".to_owned()),
            };
        };
        let layout = match (major, minor) {
            // Layouts change until the first release candidate.
            _ if release < 0xc0 => return Err(format!("a preview of Python {major}.{minor}")),
            (3, 11) => Some(Self::of_3_11()),
            (3, 12) => Some(Self::of_3_12()),
            (3, 13..=15) => contents("_PyRuntime").and_then(|table| Self::published(table, minor)),
            _ => None,
        };
        layout.ok_or_else(|| format!("Python {major}.{minor}"))
    }

    /// Whether it is a free-threaded build, whose objects have a longer header.
    pub fn is_free_threaded(&self) -> bool {
        self.object_header > 16
    }

    /// Where a code object has `co_qualname`, which from 3.11 follows its plain name.
    pub fn code_qualified_name(&self) -> Option<u64> {
        (self.minor_version >= 11).then_some(self.code_name + 8)
    }

    fn of_3_9() -> Self {
        Self {
            minor_version: 9,
            interpreters: 32,
            interpreter_threads: 8,
            thread_next: 8,
            thread_id: 176,
            thread_frame: 24,
            frame_previous: 24,
            frame_code: 32,
            frame_instruction: 104,
            code_name: 112,
            code_file: 104,
            code_lines: 120,
            code_first_line: 40,
            object_header: 16,
            string_data: 48,
            ..Self::new_zeroed()
        }
    }

    fn of_3_10() -> Self {
        Self { minor_version: 10, frame_instruction: 96, ..Self::of_3_9() }
    }

    fn of_3_11() -> Self {
        Self {
            minor_version: 11,
            interpreters: 40,
            interpreter_threads: 16,
            thread_id: 152,
            thread_frame: 56,
            cframe_frame: 8,
            cframe_previous: 16,
            frame_previous: 48,
            frame_instruction: 56,
            code_name: 120,
            code_file: 112,
            code_lines: 136,
            code_first_line: 72,
            code_instructions: 184,
            ..Self::of_3_10()
        }
    }

    fn of_3_12() -> Self {
        Self {
            minor_version: 12,
            interpreter_threads: 72,
            thread_id: 136,
            cframe_frame: 0,
            cframe_previous: 8,
            frame_previous: 8,
            frame_code: 0,
            frame_owner: 70,
            code_first_line: 68,
            code_instructions: 192,
            string_data: 40,
            ..Self::of_3_11()
        }
    }

    /// From 3.13, `_PyRuntime` starts with `_Py_DebugOffsets`: a group of offsets for each type.
    fn published(table: &[u8], minor: u8) -> Option<Self> {
        let (words, _) = <[u64; 64]>::read_from_prefix(table.strip_prefix(b"xdebugpy")?).ok()?;
        let [version, free_threaded, ..] = words;
        let mut rest = &words[2..];
        let lengths = match minor {
            13 => [3, 13, 9, 0, 6, 10, 2],
            14 => [3, 16, 9, 0, 8, 11, 2],
            _ => [3, 16, 16, 1, 8, 11, 2],
        };
        let [runtime, interpreter, thread, _exception, frame, code, object] =
            lengths.map(|length| rest.split_off(..length).unwrap_or_default());
        let groups = [runtime, interpreter, thread, frame, code, object];
        // A group starts with its type's size, which no field can lie beyond.
        let is_sound = |group: &&[u64]| group.iter().all(|&offset| offset <= group[0]);
        if version >> 16 != 3 << 8 | u64::from(minor) || !groups.iter().all(is_sound) {
            return None;
        }
        let copies = |group: &[u64], index| group.get(index).map_or(0, |&offset| offset);
        let layout = Self {
            minor_version: minor.into(),
            interpreters: runtime[2],
            interpreter_next: interpreter[2],
            interpreter_threads: interpreter[3],
            thread_next: thread[2],
            thread_frame: thread[4],
            thread_sentinel: if minor >= 15 { thread[5] } else { 0 },
            thread_id: thread[if minor >= 15 { 8 } else { 5 }],
            frame_previous: frame[1],
            frame_code: frame[2],
            frame_instruction: frame[3],
            frame_owner: frame[5],
            frame_copy: copies(frame, 7),
            code_file: code[1],
            code_name: code[2],
            code_lines: code[4],
            code_first_line: code[5],
            code_instructions: code[9],
            code_copies: copies(code, 10),
            object_header: object[0],
            string_data: object[0].checked_add(24)?,
            ..Self::new_zeroed()
        };
        let header = if free_threaded == 0 { 16 } else { 32 };
        (object[0] == header && code[3].checked_sub(code[2]) == Some(8)).then_some(layout)
    }
}
