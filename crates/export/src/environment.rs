//! Environment variables, and OpenTelemetry's way of putting a list in one.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::error::{Result, error};

/// The environment's variables. An empty one counts as unset.
#[derive(Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    /// This process's own.
    pub fn current() -> Self {
        let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

impl<Text: Into<String>> FromIterator<(Text, Text)> for Environment {
    fn from_iter<I: IntoIterator<Item = (Text, Text)>>(variables: I) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Parses `a=1,b=2`, whose values are percent-encoded.
pub fn pairs(variable: &str, list: &str) -> Result<Vec<(String, String)>> {
    let entries = list.split(',').zip(1..).filter(|(entry, _)| !entry.trim().is_empty());
    let pair = |(entry, position): (&str, u32)| {
        let (key, value) = (entry.split_once('='))
            .ok_or_else(|| error!("entry {position} of {variable} is not KEY=VALUE"))?;
        Ok((key.trim().to_owned(), decode(value.trim())))
    };
    entries.map(pair).collect()
}

pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
