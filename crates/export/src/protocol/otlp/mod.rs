//! OpenTelemetry's profiles: a resource for each process, and attributes for each thread.

mod answers;
mod dictionary;
mod expansion;
mod proto;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::UNIX_EPOCH;

use prost::Message;
use unspool_profile::{LabelsId, Profile, label};

pub use self::answers::{IS_GRPC_PORT, IS_HTTP_PORT, judge_grpc, judge_http};
use self::dictionary::{Dictionary, any_value};
use super::part::{Body, Part, Piece, SeriesLabels};
use crate::label_names::attribute_name;

/// The labels that go with each sample. All others go with its process.
const OF_THREAD: [&str; 3] = [label::TID, label::THREAD, label::STATE];

pub fn series_labels(profile: &Profile, labels: LabelsId) -> SeriesLabels<'_> {
    let of_process = profile.labels(labels).filter(|label| !OF_THREAD.contains(&label.0));
    of_process.map(|(key, value)| (key, value.into())).collect()
}

pub fn encode(part: &Part<'_>) -> Body {
    let source = part.profile;
    let mut dictionary = Dictionary::new(source);
    let unit = if part.is_cpu() { "count" } else { part.metric.unit.name() };
    let sample_type = Some(dictionary.value_type(&part.metric.name, unit));
    let period_type = part.is_cpu().then(|| dictionary.value_type("cpu", "nanoseconds"));
    let resource_profiles = part.pieces.iter().map(|piece| {
        let labels = series_labels(source, piece.rows[0].labels);
        let start = piece.start.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        // The ID is the same each time that a piece is sent, so that a server can tell a copy.
        let mut hasher = DefaultHasher::new();
        (&labels, &part.metric.name, piece.rows.len()).hash(&mut hasher);
        let profile = proto::Profile {
            sample_type,
            samples: samples(source, piece, &mut dictionary),
            time_unix_nano: start,
            duration_nano: source.duration.unwrap_or_default().as_nanos() as u64,
            period_type,
            period: source.period.unwrap_or_default().as_nanos() as i64,
            profile_id: [start, hasher.finish()].map(u64::to_be_bytes).concat(),
        };
        resource(&labels, profile)
    });
    let resource_profiles = resource_profiles.collect();
    let request = proto::Request { resource_profiles, dictionary: Some(dictionary.finish()) };
    let bytes = request.encode_to_vec();
    let expanded = part.pieces.iter().map(|piece| expansion::size(source, piece.rows)).sum();
    Body { unpacked: bytes.len().max(expanded), bytes }
}

fn samples<'a>(
    source: &'a Profile,
    piece: &Piece<'_>,
    dictionary: &mut Dictionary<'a>,
) -> Vec<proto::Sample> {
    let mut samples = Vec::with_capacity(piece.rows.len());
    for rows in piece.rows.chunk_by(|a, b| a.labels == b.labels) {
        let of_thread = source.labels(rows[0].labels).filter(|label| OF_THREAD.contains(&label.0));
        let attribute = |(key, value)| dictionary.attribute(attribute_name(key), value);
        let attributes: Vec<_> = of_thread.map(attribute).collect();
        samples.extend(rows.iter().map(|row| proto::Sample {
            stack: dictionary.stack(row.stack),
            attributes: attributes.clone(),
            values: vec![row.value],
        }));
    }
    samples
}

fn resource(labels: &SeriesLabels<'_>, profile: proto::Profile) -> proto::ResourceProfiles {
    let attributes = labels.iter().map(|(key, value)| {
        let key = attribute_name(key);
        proto::KeyValue { key: key.to_owned(), value: Some(any_value(key, value)) }
    });
    let scope = proto::Scope { name: "unspool".into(), version: env!("CARGO_PKG_VERSION").into() };
    proto::ResourceProfiles {
        resource: Some(proto::Resource { attributes: attributes.collect() }),
        scope_profiles: vec![proto::ScopeProfiles { scope: Some(scope), profiles: vec![profile] }],
    }
}
