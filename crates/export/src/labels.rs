//! The labels that every sample of one agent carries.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use unspool_profile::{Profile, label};

use crate::copy::Extract;
use crate::environment::{Environment, pairs};
use crate::error::{Result, error};
use crate::label_names::{MAX_VALUE_BYTES, built_in, series_name};

/// Pyroscope takes 30 labels in a series, and the sampler and the server need the rest.
const MAX_LABELS: usize = 16;
const MAX_KEY_BYTES: usize = 128;

/// Labels for every sample.
#[derive(Clone, Debug)]
pub struct Labels(BTreeMap<String, String>);

impl Labels {
    /// The host's name, then `OTEL_RESOURCE_ATTRIBUTES`, `OTEL_SERVICE_NAME` and each `KEY=VALUE`
    /// of `flags`. A later one replaces an earlier one.
    pub fn new(host: &str, environment: &Environment, flags: &[String]) -> Result<Self> {
        let mut labels = Self(BTreeMap::from([(label::HOST.to_owned(), host.to_owned())]));
        let variable = "OTEL_RESOURCE_ATTRIBUTES";
        for (key, value) in pairs(variable, environment.get(variable).unwrap_or_default())? {
            // Whatever sets these for every container means the agent's own process.
            if differs_by_process(&key) {
                tracing::warn!("ignoring {key} in {variable}, since each process has its own");
            } else if !value.is_empty() {
                labels
                    .set(&key, &value)
                    .map_err(|why| error!("bad {key:?} in {variable}: {why}"))?;
            }
        }
        if let Some(service) = environment.get("OTEL_SERVICE_NAME") {
            (labels.set(label::SERVICE, service))
                .map_err(|why| error!("bad OTEL_SERVICE_NAME: {why}"))?;
        }
        for flag in flags {
            let pair = flag.split_once('=').ok_or_else(|| "write it as KEY=VALUE".to_owned());
            pair.and_then(|(key, value)| labels.set(key, value))
                .map_err(|why| error!("bad --label {flag:?}: {why}"))?;
        }
        Ok(labels)
    }

    fn set(&mut self, key: &str, value: &str) -> std::result::Result<(), String> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-/".contains(c);
        let key = built_in(key).unwrap_or(key);
        let clash = self.0.keys().find(|old| *old != key && series_name(old) == series_name(key));
        if !key.starts_with(|c: char| c.is_ascii_alphabetic()) || !key.chars().all(is_allowed) {
            Err("a key starts with a letter, and holds letters, digits and any of _.-/".into())
        } else if key.len() > MAX_KEY_BYTES || value.len() > MAX_VALUE_BYTES {
            Err(format!("a key has at most {MAX_KEY_BYTES} bytes, and a value {MAX_VALUE_BYTES}"))
        } else if value.is_empty() || value.chars().any(char::is_control) {
            Err("its value is empty, or holds a control character".into())
        } else if differs_by_process(key) {
            Err(format!("unspool gives each sample its own {key}; choose another key"))
        } else if let Some(other) = clash {
            Err(format!("servers would take it for {other}"))
        } else if self.0.len() >= MAX_LABELS && !self.0.contains_key(key) {
            Err(format!("there can be at most {MAX_LABELS} labels"))
        } else {
            self.0.insert(key.to_owned(), value.to_owned());
            Ok(())
        }
    }

    /// A copy of `source` in which each sample has these labels too.
    pub(crate) fn apply(&self, source: &Profile) -> Profile {
        let mut copy = Extract::new(source, source.metrics());
        for module in source.modules() {
            copy.profile.add_module(&module.path, module.build_id.as_deref());
        }
        let mut label_sets = FxHashMap::default();
        let mut indices = Vec::with_capacity(source.samples().len());
        for sample in source.samples() {
            let labels = *label_sets.entry(sample.labels).or_insert_with(|| {
                let own = source.labels(sample.labels).filter(|own| !self.0.contains_key(own.0));
                copy.profile.add_labels(own.chain(self.0.iter().map(|(k, v)| (&**k, &**v))))
            });
            let stack = copy.stack(sample.stack);
            indices.push(copy.profile.add_sample(stack, labels, sample.values));
        }
        let mut profile = copy.profile;
        (profile.title, profile.notes) = (source.title.clone(), source.notes.clone());
        profile.sampling = source.sampling;
        profile.timeline =
            source.timeline.as_ref().map(|line| line.renumber(|old| indices.get(old).copied()));
        profile
    }
}

fn differs_by_process(key: &str) -> bool {
    built_in(key).is_some_and(|key| key != label::HOST && key != label::SERVICE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(variables: &[(&str, &str)], flags: &[&str]) -> Result<String> {
        let flags: Vec<_> = flags.iter().map(|&flag| flag.to_owned()).collect();
        let labels = Labels::new("box", &variables.iter().copied().collect(), &flags)?;
        Ok(labels.0.iter().map(|(key, value)| format!("{key}={value};")).collect())
    }

    #[test]
    fn flags_outrank_the_service_s_name_which_outranks_resource_attributes() {
        let attributes = "host.name=a, service.name=b,team=x%2Cy,zone=1,container.id=own,none=";
        let variables = [("OTEL_RESOURCE_ATTRIBUTES", attributes), ("OTEL_SERVICE_NAME", "c")];
        let found = labels(&variables, &["zone=a=b"]).unwrap();
        assert_eq!(found, "host.name=a;service.name=c;team=x,y;zone=a=b;");
        let found = labels(&variables[1..], &["service_name=d"]).unwrap();
        assert_eq!(found, "host.name=box;service.name=d;");
    }

    #[test]
    fn a_label_that_a_server_would_refuse_is_refused_at_once() {
        let long = format!("a={}", "x".repeat(MAX_VALUE_BYTES + 1));
        for bad in ["a", "=b", "a=", "1a=b", "__name__=b", "a b=c", "a=\n", "container_id=1", &long]
        {
            assert!(labels(&[], &[bad]).is_err(), "{bad}");
        }
        assert!(labels(&[], &["a.b=1", "a-b=2"]).is_err());
        let many: Vec<_> = (0..MAX_LABELS).map(|index| format!("a{index}=b")).collect();
        let many: Vec<_> = many.iter().map(String::as_str).collect();
        assert!(labels(&[], &many).is_err() && labels(&[], &many[1..]).is_ok());
    }
}
