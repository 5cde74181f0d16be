//! The list of a process's programs and libraries, as text.

use std::io::{self, Write};

use anstyle::Style;

use super::{DETAIL, Page, TROUBLE};
use crate::Modules;

impl Modules {
    /// Writes a line for each: its address, build ID, status and path.
    pub fn write_text(&self, output: &mut dyn Write, colour: bool) -> io::Result<()> {
        let mut page = Page { output, colour };
        for module in &self.0 {
            let id = module.build_id.as_deref().unwrap_or("-");
            page.put(DETAIL, format_args!("{:#014x} {id:<40} ", module.range.start.0))?;
            let style = if module.found.is_ok() { Style::new() } else { TROUBLE };
            page.put(style, format_args!("{:<11} {}", module.status(), module.path))?;
            if let Some(file) = module.file().filter(|file| *file != module.path) {
                page.put(DETAIL, format_args!(" => {file}"))?;
            }
            page.end_line()?;
        }
        Ok(())
    }
}
