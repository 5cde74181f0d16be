//! What the table shows, and how keys change that.

use unspool_profile::text::{grouped, percent, printable, shortened};
use unspool_profile::{Profile, Top};

use super::keys::Key;
use super::terminal::Size;

const HELP: &str =
    "o own  t total  / filter  Enter callers  Esc back  m metric  p pause  s save  q quit";
/// The lines that are not the table's rows.
const FRAME_LINES: usize = 4;

/// What a key asks of the command.
pub enum Request {
    Save,
    Quit,
}

#[derive(Default)]
pub struct View {
    profile: Option<Profile>,
    metric: Option<usize>,
    is_by_total: bool,
    is_paused: bool,
    filter: String,
    is_typing: bool,
    /// The functions whose callers have been asked for. The table has those of the last.
    callees: Vec<String>,
    /// The function under the cursor, once that has been moved. Otherwise it is the first.
    selected: Option<String>,
    message: String,
}

impl View {
    pub fn new(metric: Option<usize>, is_by_total: bool) -> Self {
        Self { metric, is_by_total, ..Self::default() }
    }

    pub fn update(&mut self, profile: Profile) {
        if !self.is_paused {
            self.profile = Some(profile);
        }
    }

    /// Shows all the functions of `profile`.
    pub fn reset(&mut self, profile: Profile) {
        *self = Self { profile: Some(profile), ..Self::new(self.metric, self.is_by_total) };
    }

    /// What the table is made from.
    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    /// Shows `message` until the next key.
    pub fn say(&mut self, message: String) {
        self.message = message;
    }

    pub fn press(&mut self, key: Key) -> Option<Request> {
        self.message.clear();
        match key {
            Key::Hangup => return Some(Request::Quit),
            Key::Up => self.step(-1),
            Key::Down => self.step(1),
            Key::Char(character) if self.is_typing => self.filter.push(character),
            Key::Backspace if self.is_typing => drop(self.filter.pop()),
            Key::Enter if self.is_typing => self.is_typing = false,
            Key::Escape | Key::Backspace if self.is_typing || !self.filter.is_empty() => {
                (self.filter, self.is_typing) = (String::new(), false);
            }
            Key::Escape | Key::Backspace => self.selected = self.callees.pop(),
            Key::Enter | Key::Char('c') => {
                let mut top = self.top().filter(|top| !top.functions.is_empty())?;
                self.callees.push(top.functions.swap_remove(self.position(&top)).name);
                (self.selected, self.filter) = (None, String::new());
            }
            Key::Char('k') => self.step(-1),
            Key::Char('j') => self.step(1),
            Key::Char(order @ ('o' | 't')) => self.is_by_total = order == 't',
            Key::Char('/' | 'f') => (self.filter, self.is_typing) = (String::new(), true),
            Key::Char('m') => {
                let profile = self.profile.as_ref()?;
                self.metric = Some((self.metric_of(profile) + 1) % profile.metrics().len());
            }
            Key::Char('p' | ' ') => self.is_paused = !self.is_paused,
            Key::Char('s') => return Some(Request::Save),
            Key::Char('q') => return Some(Request::Quit),
            Key::Char(_) | Key::Redraw => {}
        }
        None
    }

    /// The table as plain text.
    pub fn snapshot(&self, rows: usize) -> String {
        let table = self.top().map(|top| top.table(rows, None)).unwrap_or_default();
        let notes = self.notes().iter().map(|note| format!("{}\n", printable(note)));
        format!("{}\n{}{table}", self.totals(), notes.collect::<String>())
    }

    /// The lines of a screen.
    pub fn screen(&self, (columns, rows): Size) -> Vec<String> {
        let fit = |text: &str| shortened(&printable(text), columns).into_owned();
        let mut lines = vec![fit(&self.totals()), fit(&self.state())];
        let notes = &self.notes()[..self.notes().len().min(rows / 4)];
        let rows = rows - notes.len();
        if let Some(mut top) = self.top() {
            let (room, position) = (rows.saturating_sub(FRAME_LINES).max(1), self.position(&top));
            let first = (position + 1).saturating_sub(room);
            top.functions.drain(..first);
            let table = top.table(room, Some(columns));
            let style = |(index, line): (usize, &str)| match index {
                0 => format!("\x1b[1m{line}\x1b[0m"),
                _ if index == position - first + 1 => format!("\x1b[7m{line}\x1b[0m"),
                _ => line.to_owned(),
            };
            lines.extend(table.lines().enumerate().map(style));
        }
        lines.resize(rows.saturating_sub(1).max(lines.len()), String::new());
        lines.extend(notes.iter().map(|note| fit(note)));
        let help = || HELP.chars().take(columns).collect();
        lines.push(if self.message.is_empty() { help() } else { fit(&self.message) });
        lines
    }

    fn notes(&self) -> &[String] {
        self.profile.as_ref().map_or(&[], |profile| &profile.notes)
    }

    fn totals(&self) -> String {
        let Some(profile) = &self.profile else { return "waiting for the first samples".into() };
        let index = self.metric_of(profile);
        let (metric, stacks) = (&profile.metrics()[index], profile.completeness(index));
        let seconds = profile.duration.unwrap_or_default().as_secs_f64();
        let mut line =
            format!("{} {} in {seconds:.1} s", metric.display(stacks.total), metric.name);
        if stacks.total > 0 {
            line += &format!(", {} complete", percent(stacks.complete, stacks.total));
        }
        if let lost @ 1.. = profile.sampling.unwrap_or_default().lost {
            line += &format!(", {} lost", grouped(&lost.to_string()));
        }
        printable(&format!("{line}: {}", profile.title)).into_owned()
    }

    fn state(&self) -> String {
        let parts = [
            self.is_paused.then(|| "paused".to_owned()),
            Some(format!("by {} cost", if self.is_by_total { "total" } else { "own" })),
            self.callees.last().map(|callee| format!("callers of {callee}")),
            (self.is_typing || !self.filter.is_empty()).then(|| {
                format!("filter: {}{}", self.filter, if self.is_typing { "_" } else { "" })
            }),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    fn metric_of(&self, profile: &Profile) -> usize {
        self.metric.unwrap_or(profile.default_metric)
    }

    fn top(&self) -> Option<Top> {
        let profile = self.profile.as_ref()?;
        let metric = self.metric_of(profile);
        let mut top = self
            .callees
            .last()
            .map_or_else(|| profile.top(metric), |it| profile.callers(it, metric));
        if !self.filter.is_empty() {
            let filter = self.filter.to_lowercase();
            top.functions.retain(|function| function.name.to_lowercase().contains(&filter));
        }
        Some(if self.is_by_total { top.by_total() } else { top })
    }

    fn position(&self, top: &Top) -> usize {
        top.functions
            .iter()
            .position(|function| Some(&function.name) == self.selected.as_ref())
            .unwrap_or(0)
    }

    fn step(&mut self, rows: isize) {
        let Some(top) = self.top() else { return };
        if let Some(next) = top.functions.get(self.position(&top).wrapping_add_signed(rows)) {
            self.selected = Some(next.name.clone());
        }
    }
}
