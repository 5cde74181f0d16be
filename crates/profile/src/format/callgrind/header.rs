//! The `key: value` lines of a Callgrind file, which describe it and each of its parts.

use rustc_hash::FxHashMap;

use super::UNCOUNTED;
use crate::Ending;
use crate::input::amount::{self, Amount};
use crate::input::quoted;
use crate::model::IndexSet;

/// Callgrind's largest set has about twenty.
const MAX_EVENTS: usize = 64;
const MAX_WARNINGS: usize = 100;

/// Whether `start`, the start of a text, has one of the lines that only this format has.
pub fn recognizes(start: &str) -> bool {
    start.lines().map(str::trim).take_while(|line| !line.contains(';') || line.contains(": ")).any(
        |line| {
            // In folded stacks, such a line would end in a weight.
            let lists_events = |events: &str| {
                let last = events.split_whitespace().next_back();
                !events.starts_with(':') && last.is_some_and(|last| amount::parse(last).is_err())
            };
            line == "# callgrind format" || line.strip_prefix("events:").is_some_and(lists_events)
        },
    )
}

#[derive(Default)]
pub struct Header {
    pub command: String,
    pub events: IndexSet<String>,
    /// What each event's `event:` line says of it.
    pub descriptions: FxHashMap<String, String>,
    /// The event of each column of costs, in the current part.
    pub columns: Vec<usize>,
    /// What unspool noted when it wrote the file.
    pub warnings: IndexSet<String>,
    pub ending: Option<Ending>,
    /// For the first part that has less cost than its start announced: what it has, and that.
    pub shortfall: Option<(Amount, Amount)>,
    /// Whether a part lacks the last line that its creator always writes.
    pub is_unfinished: bool,
    creator: String,
    has_parts: bool,
    says_uncounted: bool,
    part: Part,
}

/// Sums are in the part's first event.
#[derive(Default)]
struct Part {
    /// The sum of its own costs so far, once there is one.
    cost: Option<Amount>,
    announced: Amount,
    is_closed: bool,
}

impl Header {
    pub fn line(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "version" if value.split('.').next().and_then(|v| v.parse::<u32>().ok()) > Some(1) => {
                return Err(format!("version {} of the format is unknown", quoted(value)));
            }
            "creator" => value.clone_into(&mut self.creator),
            "cmd" => value.clone_into(&mut self.command),
            "part" => self.has_parts = true,
            "desc" => self.describe(value),
            "event" if self.descriptions.len() < MAX_EVENTS => {
                let owned = |(name, text): (&str, &str)| (name.trim().into(), text.trim().into());
                self.descriptions.extend(value.split_once(':').map(owned));
            }
            "events" => {
                if self.part.cost.is_some() {
                    self.end_part();
                }
                let names = value.split_whitespace().take(MAX_EVENTS + 1);
                self.columns = names.map(|name| self.events.insert_full(name.into()).0).collect();
                if self.events.len().max(self.columns.len()) > MAX_EVENTS {
                    return Err(format!("there are more than {MAX_EVENTS} events"));
                }
            }
            "summary" if self.part.cost.is_none() => {
                let first = value.split_whitespace().next();
                self.part.announced = first.and_then(|sum| amount::parse(sum).ok()).unwrap_or(0);
            }
            // A sum after the costs shows that they are all there, whatever it says. Xdebug's
            // includes time that no function was charged with.
            "summary" | "totals" => self.part.is_closed = true,
            _ => {}
        }
        Ok(())
    }

    fn describe(&mut self, text: &str) {
        self.says_uncounted |= text == UNCOUNTED;
        if let Some(ending) = text.strip_prefix("Ending: ") {
            self.ending = Ending::from_code(ending);
        } else if let Some(warning) = text.strip_prefix("Warning: ")
            && self.warnings.len() < MAX_WARNINGS
        {
            self.warnings.insert(warning.to_owned());
        }
    }

    /// Takes a line's own cost in the first column.
    pub fn add_cost(&mut self, cost: Amount) {
        let sum = self.part.cost.get_or_insert(0);
        *sum = sum.saturating_add(cost);
    }

    pub fn end_part(&mut self) {
        let Part { cost, announced, is_closed } = std::mem::take(&mut self.part);
        if is_closed {
            return;
        }
        self.is_unfinished |=
            self.creator.starts_with("xdebug") || self.is_ours() && self.has_parts;
        // Callgrind's summary may include a little that no line was charged with.
        let cost = cost.unwrap_or(0);
        if announced > 0 && cost < announced - announced / 100 {
            self.shortfall.get_or_insert((cost, announced));
        }
    }

    /// Whether its creator charges every cost to a line, so that less than the sum means damage.
    pub fn itemizes_all(&self) -> bool {
        self.is_ours() || self.creator.starts_with("callgrind")
    }

    /// Of unspool's own files, only those with parts have counts that are real.
    pub fn counts_calls(&self) -> bool {
        !self.says_uncounted && (self.has_parts || !self.is_ours())
    }

    pub fn is_ours(&self) -> bool {
        self.creator.starts_with("unspool ")
    }
}
