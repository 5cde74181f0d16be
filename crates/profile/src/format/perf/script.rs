//! The text of `perf script`. A sample is a heading, and then its frames from the leaf:
//!
//! ```text
//! server worker  4242/4243 [001]  1000.002100:    2004008 cpu-clock:
//!         55d0c6a3c260 render+0x30 (/opt/server)
//!         55d0c6a3c1b0 main+0x30 (/opt/server)
//! ```
//!
//! Without call stacks, the one frame is at the end of the heading. `-F` can leave out most fields.

use rustc_hash::FxHashMap;

use super::{EventProfile, EventSample};
use crate::input::{Budget, Lines, quoted};
use crate::{Frame, FrameId, Kind, LabelsId, Profile, ReadError, label};

/// Whether the first line that is no comment is a heading.
pub fn recognizes(start: &str) -> bool {
    let mut lines = start.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty());
    // The header of a machine with many CPUs can be longer than `start`.
    lines.next().map_or(start.contains("\n# perf version : "), |line| {
        Heading::parse(line).is_some_and(|heading| !heading.command.contains(';'))
    })
}

pub fn read(lines: Lines<'_>, limit: u64) -> Result<Profile, ReadError> {
    let (events, budget) = (EventProfile::new(limit), Budget::new(limit));
    let mut reader = Reader { events, budget, sample: None, known: FxHashMap::default() };
    lines.each_whole(|number, line| match reader.line(line)? {
        true => Ok(()),
        false => Err(ReadError::Line {
            number,
            cause: format!(
                "expected a sample or a frame, but found {}; is the text cut short?",
                quoted(line)
            ),
        }),
    })?;
    reader.end_sample()?;
    let profile = reader.events.finish()?;
    if profile.samples().len() == 0 { Err(ReadError::Empty) } else { Ok(profile) }
}

struct Reader {
    events: EventProfile,
    budget: Budget,
    sample: Option<Pending>,
    /// The frames that have been added, by their text.
    known: FxHashMap<String, FrameId>,
}

/// A sample whose frames are still being read.
struct Pending {
    event: String,
    period: Option<u64>,
    time: u64,
    labels: LabelsId,
    /// The end of its heading, which may be a frame.
    rest: String,
    /// The text of each frame, leaf first. If its source is given, that follows a line feed.
    frames: Vec<String>,
}

impl Reader {
    /// Returns whether the line is understood.
    fn line(&mut self, line: &str) -> Result<bool, ReadError> {
        if let Some(heading) = Heading::parse(line).filter(|_| !line.starts_with('\t')) {
            self.end_sample()?;
            // `--show-mmap-events` and the like print records that are no samples.
            let is_sample = !heading.rest.starts_with("PERF_RECORD_");
            self.sample = is_sample.then(|| heading.begin(&mut self.events.profile));
            return Ok(true);
        }
        let Some(Pending { frames, rest, .. }) = &mut self.sample else {
            return Ok(line.starts_with('#') || line.starts_with("PERF_RECORD_"));
        };
        let text = line.trim_start();
        if let Some(call) = Call::parse(text).filter(|_| text.len() < line.len()) {
            // Every frame of one text names its file, or none does.
            let is_cut = call.file.is_none() && text.contains(" (/");
            frames.push(text.to_owned());
            return Ok(!is_cut);
        }
        if text.len() < line.len() {
            *frames.last_mut().unwrap_or(rest) += &format!("\n{text}");
        }
        Ok(text.len() < line.len() || line.starts_with('#') || line.starts_with("PERF_RECORD_"))
    }

    fn end_sample(&mut self) -> Result<(), ReadError> {
        let Some(Pending { event, period, time, labels, rest, mut frames }) = self.sample.take()
        else {
            return Ok(());
        };
        if frames.is_empty() {
            frames.push(rest);
        }
        let mut stack = Vec::new();
        let mut host: Option<Call<'_>> = None;
        for text in frames.iter().rev() {
            let Some(mut call) = Call::parse(text) else { continue };
            // An inlined call has the address of the function that holds it, and no file of its own.
            let holder = host.filter(|host| call.is_inlined && host.address == call.address);
            call.file = holder.map_or(call.file, |holder| holder.file);
            call.is_inlined = holder.is_some();
            stack.push(self.frame(call)?);
            host = Some(call);
        }
        let (event, time) = (&*event, Some(time));
        self.events.add(&EventSample {
            event,
            period,
            time,
            frames: &stack,
            incomplete: None,
            labels,
        })
    }

    fn frame(&mut self, call: Call<'_>) -> Result<FrameId, ReadError> {
        let Call { address, symbol, file, source, is_inlined } = call;
        let is_kernel = address >> 63 == 1 || file.is_some_and(|it| it.starts_with("[kernel"));
        let flags = [b'0' + u8::from(is_kernel), b'0' + u8::from(is_inlined)].map(char::from);
        let key = [symbol, file.unwrap_or_default(), source, &String::from_iter(flags)].join("\n");
        if let Some(&known) = self.known.get(&key) {
            return Ok(known);
        }
        self.budget.keep(&*key)?;
        let profile = &mut self.events.profile;
        let is_jit = file.is_some_and(|it| it.starts_with("/tmp/perf-") || it.contains("/jitted-"));
        let place = source.rsplit_once(':').filter(|(path, _)| *path != "??");
        let place = place.and_then(|(path, line)| Some((path, line.parse().ok()?)));
        let frame = Frame {
            function: Some(symbol)
                .filter(|&it| it != "[unknown]")
                .or(is_kernel.then_some("[kernel]")),
            file: place.map(|place| place.0),
            line: place.map(|place| place.1),
            inlined: is_inlined,
            kind: match (is_kernel, is_jit) {
                (true, _) => Kind::Kernel,
                (_, true) => Kind::Jit,
                _ => Kind::Native,
            },
            module: file
                .filter(|&it| it != "[unknown]" && !is_jit)
                .map(|it| profile.add_module(it, None)),
            ..Frame::default()
        };
        Ok(*self.known.entry(key).or_insert(profile.add_frame(frame)))
    }
}

/// `COMMAND [PID/]TID [CPU] TIME: PERIOD EVENT: REST`
struct Heading<'a> {
    command: &'a str,
    ids: Option<(Option<&'a str>, &'a str)>,
    time: u64,
    period: Option<u64>,
    event: &'a str,
    rest: &'a str,
}

impl<'a> Heading<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (mut before, time, mut rest) = line.match_indices(':').find_map(|(at, _)| {
            let (before, word) = last_word(&line[..at]);
            let rest = &line[at + 1..];
            let is_apart = rest.is_empty() || rest.starts_with(' ');
            Some((before, nanoseconds(word).filter(|_| is_apart)?, rest.trim_start()))
        })?;
        let is_number = |text: &str| text.parse::<i32>().is_ok();
        let (shorter, word) = last_word(before);
        if word.strip_prefix('[').and_then(|it| it.strip_suffix(']')).is_some_and(is_number) {
            before = shorter;
        }
        let (shorter, word) = last_word(before);
        let (pid, tid) = word.split_once('/').map_or((None, word), |(pid, tid)| (Some(pid), tid));
        let ids = (is_number(tid) && pid.is_none_or(is_number)).then_some((pid, tid));
        let command = if ids.is_some() { shorter } else { before }.trim();

        let (word, after) = first_word(rest);
        // Without an event after it, a number is an address.
        let is_period = after.is_empty() || first_word(after).0.ends_with(':');
        let period = word.parse().ok().filter(|_| is_period);
        rest = if period.is_some() { after } else { rest };
        let (word, after) = first_word(rest);
        let event = word.strip_suffix(':').filter(|_| !word.starts_with("PERF_RECORD_"));
        rest = if event.is_some() { after } else { rest };
        Some(Self { command, ids, time, period, event: event.unwrap_or("events"), rest })
    }

    fn begin(&self, profile: &mut Profile) -> Pending {
        let (pid, tid) = self.ids.unwrap_or_default();
        let labels = [
            (label::THREAD, self.command),
            (label::TID, tid),
            (label::PID, pid.unwrap_or_default()),
        ];
        Pending {
            event: self.event.to_owned(),
            period: self.period,
            time: self.time,
            labels: profile.add_labels(labels),
            rest: self.rest.to_owned(),
            frames: Vec::new(),
        }
    }
}

/// `ADDRESS SYMBOL+OFFSET (FILE)`, and perhaps a line with its source.
#[derive(Clone, Copy)]
struct Call<'a> {
    address: u64,
    symbol: &'a str,
    file: Option<&'a str>,
    source: &'a str,
    is_inlined: bool,
}

impl<'a> Call<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (text, source) = text.split_once('\n').unwrap_or((text, ""));
        let (address, rest) = first_word(text);
        let address = u64::from_str_radix(address, 16).ok()?;
        // A C++ name has parentheses of its own, and a path can too.
        let starts = ["(/", "([", "(inlined)"].map(|start| {
            let mut places = rest.rmatch_indices(start).map(|(at, _)| at);
            places.find(|&at| rest.ends_with(')') && (at == 0 || rest[..at].ends_with(' ')))
        });
        let (symbol, file) = match starts.into_iter().max().flatten() {
            Some(at) => (rest[..at].trim_end(), Some(&rest[at + 1..rest.len() - 1])),
            None => (rest, None),
        };
        let is_offset = |(_, digits): &(&str, &str)| u64::from_str_radix(digits, 16).is_ok();
        let symbol = symbol.rsplit_once("+0x").filter(is_offset).map_or(symbol, |(name, _)| name);
        // A symbol's version is no part of its name, but a stub's `@plt` is.
        let is_version = |(name, version): &(&str, &str)| {
            let version = version.trim_start_matches('@');
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "._".contains(c);
            !name.is_empty() && version != "plt" && version.chars().all(is_plain)
        };
        let is_elf = file.is_some_and(|it| it.contains(".so") && !it.contains("/jitted-"));
        let versioned = symbol.split_once('@').filter(|_| is_elf || symbol.contains("@@"));
        let symbol = versioned.filter(is_version).map_or(symbol, |(name, _)| name);
        let inlined_source = source.strip_suffix(" (inlined)");
        Some(Self {
            address,
            symbol,
            file: file.filter(|&it| it != "inlined").map(|it| it.trim_end_matches(" (deleted)")),
            source: inlined_source.unwrap_or(source),
            is_inlined: file == Some("inlined") || inlined_source.is_some(),
        })
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end();
    text.rsplit_once(' ').unwrap_or(("", text))
}

/// Seconds with six decimals or, after `--ns`, nine.
fn nanoseconds(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').filter(|it| matches!(it.1.len(), 6 | 9))?;
    let part = fraction.parse::<u64>().ok()? * 10_u64.pow(9 - fraction.len() as u32);
    whole.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(part)
}
