//! `-e` and `-c`, whose order matters.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use unspool_profile::text::printable;
use unspool_record::{Collector, Counts};
use unspool_sample::Counted;

/// The sampler has room for these beside every other kind.
const MAX_EVENTS: usize = 24;

/// Each event's name, and its period if it has one.
#[derive(Default)]
pub struct EventArgs(Vec<(String, Option<u32>)>);

impl Args for EventArgs {
    fn augment_args(command: Command) -> Command {
        let event = Arg::new("event").short('e').long("event").value_name("EVENT").help(
            "Count an event by stack, such as page-faults, syscalls:sys_enter_write or \
             uprobe:FILE:FUNCTION; may be repeated; `-e list` shows them",
        );
        let period = Arg::new("period").short('c').long("period").value_name("PERIOD").help(
            "Take a stack once in this many occurrences of the events named before; 1 counts \
             exactly [default: adjusted to keep the cost low]",
        );
        let period = period.value_parser(value_parser!(u32).range(1..)).requires("event");
        command.args([event, period].map(|flag| flag.action(ArgAction::Append)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for EventArgs {
    /// A period belongs to the events between it and the period before it. One that comes before every
    /// event, as perf's users write it, belongs to those that have no other.
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let positions = |flag| matches.indices_of(flag).into_iter().flatten();
        let periods = matches.get_many::<u32>("period").into_iter().flatten().copied();
        let periods: Vec<_> = positions("period").zip(periods).collect();
        let leading = periods.iter().rfind(|period| Some(period.0) < positions("event").next());
        let mut events = Vec::new();
        for (position, names) in
            positions("event").zip(matches.get_many::<String>("event").into_iter().flatten())
        {
            let period =
                periods.iter().find(|period| period.0 > position).or(leading).map(|it| it.1);
            events.extend(split_list(names).into_iter().map(|name| (name, period)));
        }
        Ok(Self(events))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// Splits at commas, but for those in a probe's file name or between a function's brackets.
fn split_list(list: &str) -> Vec<String> {
    let is_unfinished = |name: &String| {
        let Some(("uprobe" | "usdt", probe)) = name.split_once(':') else { return false };
        probe.split_once(':').is_none_or(|(_, function)| {
            let count = |brackets: [char; 3]| function.matches(brackets).count();
            count(['(', '<', '[']) > count([')', '>', ']']) || function.ends_with("operator")
        })
    };
    let mut names = Vec::new();
    for part in list.split(',') {
        let start = names.pop_if(|name| is_unfinished(name));
        names.push(start.map_or_else(|| part.to_owned(), |start| format!("{start},{part}")));
    }
    names
}

impl EventArgs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn asks_for_list(&self) -> bool {
        self.0.iter().any(|event| event.0 == "list")
    }

    /// Fails if an event does not exist here.
    pub fn collectors(&self) -> Result<Vec<Box<dyn Collector>>> {
        ensure!(self.0.len() <= MAX_EVENTS, "at most {MAX_EVENTS} events can be counted together");
        let (mut found, mut collectors) = (Vec::<Counted>::new(), Vec::new());
        for (name, period) in &self.0 {
            let event = Counted::find(name)?;
            ensure!(
                !found.iter().any(|other| other.is_same(&event)),
                "the event {name} is given twice"
            );
            found.push(event.clone());
            collectors.push(Box::new(Counts::new(event, *period)) as _);
        }
        Ok(collectors)
    }

    /// What `-e list` prints. Every line that is not indented is a heading.
    pub fn write_list(out: &mut dyn Write) -> io::Result<()> {
        for (kind, names) in Counted::list() {
            match names {
                Ok(names) => {
                    writeln!(out, "{kind}:")?;
                    names.iter().try_for_each(|name| writeln!(out, "  {}", printable(name)))?;
                }
                Err(cause) => writeln!(out, "{kind}: {}", cause.replace('\n', "; "))?,
            }
        }
        writeln!(
            out,
            "probes in a program or a library:\n  uprobe:FILE:FUNCTION\n  usdt:FILE:PROVIDER:NAME"
        )
    }
}
